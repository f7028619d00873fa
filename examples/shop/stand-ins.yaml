# A hub and a database for the example. Both keep everything in memory.
apiVersion: apps/v1
kind: Deployment
metadata: {name: hub}
spec:
  selector: {matchLabels: {app: hub}}
  template:
    metadata: {labels: {app: hub}}
    spec:
      containers:
        - name: hub
          image: localhost/penstock:0.1.0
          args: [hub, "--listen=0.0.0.0:5672", "--hub=orders:8"]
          readinessProbe: {tcpSocket: {port: 5672}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: hub}
spec:
  selector: {app: hub}
  ports: [{port: 5672}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: database}
spec:
  selector: {matchLabels: {app: database}}
  template:
    metadata: {labels: {app: database}}
    spec:
      containers:
        - name: database
          image: localhost/penstock-shop:0.1.0
          args: [database]
          readinessProbe: {httpGet: {port: 8080, path: /counts}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: database}
spec:
  selector: {app: database}
  ports: [{port: 8080}]

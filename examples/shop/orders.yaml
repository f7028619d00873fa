# The service. It needs a Secret named azure, and the database of stand-ins.yaml.
apiVersion: penstock.dev/v1alpha1
kind: ServicePackage
metadata: {name: orders}
spec:
  codePackages:
    - name: handler
      image: localhost/penstock-shop:0.1.0
      args: [handler]
      env:
        - {name: DOWNSTREAM, value: "http://database:8080"}
      serviceTypes:
        - {name: OrderHandler, port: 8080, path: /events, healthPath: /health}
---
apiVersion: penstock.dev/v1alpha1
kind: PartitionedService
metadata: {name: orders}
spec:
  application: shop
  packageName: orders
  serviceType: OrderHandler
  activationMode: ExclusiveProcess
  instanceCount: 3
  partitions: {scheme: Singleton}
  inputs:
    - name: orders
      startAt: Earliest
      key: {field: /customer}
      eventHub:
        name: orders
        consumerGroup: billing
        connectionSecretRef: {name: azure, key: eventhubs}
  checkpoints:
    container: checkpoints
    connectionSecretRef: {name: azure, key: storage}
  delivery:
    maxBatchSize: 100
    timeout: 30s
    ordering: Partition
    retry: {maxAttempts: 3, backoff: 200ms, maxBackoff: 10s}
    onFailure: DeadLetter
  circuitName: orders-db
---
apiVersion: penstock.dev/v1alpha1
kind: Circuit
metadata: {name: orders-db}
spec:
  failureThreshold: 100
  window: 30s
  stalledFor: 1m
  recovery: {mode: Automatic, after: 30s, maxAfter: 10m}

# From the top of the repository: penstock run -f examples/hello/hello.yaml
apiVersion: penstock.dev/v1alpha1
kind: ServicePackage
metadata: {name: hello}
spec:
  codePackages:
    - name: handler
      image: example.com/hello:1 # `penstock run` ignores the image and starts the command
      command: [python3, examples/hello/handler.py] # or [node, examples/hello/handler.mjs]
      serviceTypes:
        - {name: Hello, port: 8080}
---
apiVersion: penstock.dev/v1alpha1
kind: PartitionedService
metadata: {name: hello}
spec:
  packageName: hello
  inputs:
    - name: greetings
      eventHub:
        name: greetings
        consumerGroup: hello
        connectionSecretRef: {name: azure, key: eventhubs}
  checkpoints:
    container: checkpoints
    connectionSecretRef: {name: azure, key: storage}

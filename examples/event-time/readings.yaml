# penstock explain-time -f examples/event-time/readings.yaml examples/event-time/readings.jsonl
apiVersion: penstock.dev/v1alpha1
kind: PartitionedService
metadata: {name: readings}
spec:
  packageName: readings
  inputs:
    - name: readings
      eventHub: {name: readings, consumerGroup: alarms, connectionSecretRef: {name: azure, key: eventhubs}}
  checkpoints: {container: checkpoints, connectionSecretRef: {name: azure, key: storage}}
  eventTime: {field: /measuredAt, lateArrivalTolerance: 10m, outOfOrderTolerance: 3m}

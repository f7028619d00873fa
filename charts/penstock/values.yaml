# The image of the operator, and of the worker in each service's pods. `make images` builds it.
image:
  repository: localhost/penstock
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. Each must exist in this namespace and in every namespace that has services.
  pullSecrets: []

# One replica leads. The others wait, and serve circuit pages.
replicas: 1

# The URL at which people reach the Service "penstock", for the links in notices.
# Without one, a link needs kubectl port-forward.
externalUrl: ""

# error, warn, info or debug
log: info

crds:
  # Upgrades update them, and uninstalling keeps them.
  install: true

resources:
  requests: {cpu: 20m, memory: 64Mi}

nodeSelector: {}
tolerations: []

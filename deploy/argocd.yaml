# Health checks for Argo CD:
#   kubectl -n argocd patch configmap argocd-cm --patch-file deploy/argocd.yaml
data:
  resource.customizations.health.penstock.dev_PartitionedService: |
    local waiting = {status = "Progressing", message = "Waiting for the operator"}
    local conditions = {}
    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready, updated = conditions.Ready, conditions.Updated
    if ready == nil or ready.observedGeneration ~= obj.metadata.generation then
      return waiting
    end
    local telling = ready
    if updated ~= nil and updated.status == "False" and (ready.status == "True" or ready.reason == "Starting") then
      telling = updated
    end
    if telling.status == "True" then
      return {status = "Healthy", message = telling.message}
    end
    local health = {Starting = "Progressing", RollingOut = "Progressing", Suspended = "Suspended", Drained = "Suspended"}
    return {status = health[telling.reason] or "Degraded", message = telling.reason .. ": " .. telling.message}
  resource.customizations.health.penstock.dev_Circuit: |
    if obj.status == nil or obj.status.state == nil then
      return {status = "Progressing", message = "Waiting for the operator"}
    end
    local health = obj.status.state == "Closed" and "Healthy" or "Degraded"
    if obj.status.reason == "OpenedByHand" then
      health = "Suspended"
    end
    return {status = health, message = obj.status.message}

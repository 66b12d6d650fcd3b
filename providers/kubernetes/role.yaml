# All that rekind needs in the namespace in which it runs nodes. Whoever has it can run privileged
# pods, and so is root on the machines that they are scheduled to.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rekind
rules:
# One for each node. It is stopped and started by its number of replicas.
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [create, get, list, patch, delete]
# They try a pull, and count down a time to live.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [create, delete]
# A pod is created only in a dry run, which shows whether it would be admitted.
- apiGroups: [""]
  resources: [pods]
  verbs: [create, get, list, watch, deletecollection]
# A WebSocket is authorized as `get`, and by newer releases as `create` too.
- apiGroups: [""]
  resources: [pods/exec, pods/portforward]
  verbs: [get, create]
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
# A headless one for each cluster, through which its nodes find each other.
- apiGroups: [""]
  resources: [services]
  verbs: [create, patch]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [list, watch, deletecollection]
# They tell why a pod does not start, or would not.
- apiGroups: [""]
  resources: [events, resourcequotas]
  verbs: [list]

# The pod network. Installers know by these two phrases to fill in the subnet and the API's address:
# "would you kindly template this file", "would you kindly patch this file".
apiVersion: v1
kind: ServiceAccount
metadata: {name: kindnet, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kindnet}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, pods], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kindnet}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kindnet}
subjects:
  - {kind: ServiceAccount, name: kindnet, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kindnet
  namespace: kube-system
  labels: {app: kindnet, k8s-app: kindnet, tier: node}
spec:
  selector:
    matchLabels: {app: kindnet}
  template:
    metadata:
      labels: {app: kindnet, k8s-app: kindnet, tier: node}
    spec:
      serviceAccountName: kindnet
      priorityClassName: system-node-critical
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
        - name: kindnet-cni
          image: $NETWORK_IMAGE
          env:
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - name: POD_SUBNET
              value: {{ .PodSubnet }}
          # No limits: it handles packets for network policies, and throttling would delay them.
          resources:
            requests: {cpu: 100m, memory: 50Mi}
          securityContext:
            capabilities: {add: [NET_ADMIN, NET_RAW]}
          volumeMounts:
            - {name: cni, mountPath: /etc/cni/net.d}
            - {name: modules, mountPath: /lib/modules, readOnly: true}
            - {name: nri, mountPath: /var/run/nri}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
      volumes:
        - {name: cni, hostPath: {path: /etc/cni/net.d}}
        - {name: modules, hostPath: {path: /lib/modules}}
        - {name: nri, hostPath: {path: /var/run/nri}}
        - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}

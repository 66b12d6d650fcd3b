# This image has no network daemon. Each node sets up its own pod network as it boots.
# An installer fails on a manifest with no object, so here is one that says so.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rekind-pod-network
  namespace: kube-system
data:
  mode: static

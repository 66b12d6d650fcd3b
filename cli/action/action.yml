name: rekind cluster
description: Creates a Kubernetes cluster with rekind, and deletes it after the job. It takes the inputs of helm/kind-action.
inputs:
  version:
    description: A release of kind, whose default version of Kubernetes is used if nothing else names a node image
  config:
    description: The cluster's configuration file
  kubeconfig:
    description: The kubeconfig file to write
  node_image:
    description: The image of every node
  cluster_name:
    description: The cluster's name
    default: chart-testing
  wait:
    description: How long to wait for the nodes to be Ready
    default: 60s
  verbosity:
    description: How much rekind logs
    default: "0"
  kubectl_version:
    description: The version of kubectl to install, instead of using the runner's
  registry:
    description: Whether to run a local registry
    default: "false"
  registry_image:
    description: The image of that registry
  registry_name:
    description: Its host name, on the runner and in the cluster
    default: kind-registry
  registry_port:
    description: Its port
    default: "5000"
  registry_enable_delete:
    description: Accepted and ignored, since the registry always allows deletes
  install_only:
    description: Whether to install the programs and create no cluster
    default: "false"
  ignore_failed_clean:
    description: Whether the job passes even if the cluster cannot be deleted
    default: "false"
  cloud_provider:
    description: Whether LoadBalancer Services, Ingresses and Gateways are served
    default: "false"
outputs:
  LOCAL_REGISTRY:
    description: The registry's name and port
runs:
  using: node24
  main: index.js
  post: index.js

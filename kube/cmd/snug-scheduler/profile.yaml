# A second scheduler, for pods that set schedulerName: snug.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: snug-scheduler
profiles:
- schedulerName: snug
  # The best node is often one of a few, which a sample would miss.
  percentageOfNodesToScore: 100
  plugins:
    multiPoint:
      enabled:
      - name: Snug
    # These would outweigh it. NodeResourcesFit still filters.
    score:
      disabled:
      - name: NodeResourcesFit
      - name: NodeResourcesBalancedAllocation
      - name: ImageLocality
  pluginConfig:
  # Spread only the pods that ask for it. By default every Deployment's pods are spread.
  - name: PodTopologySpread
    args:
      defaultingType: List
  - name: Snug
    args:
      devices: [nvidia.com/gpu]
      # To keep whole racks free for gangs, name the node label of a rack:
      # fillDomains: [example.com/rack]

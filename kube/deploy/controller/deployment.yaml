apiVersion: apps/v1
kind: Deployment
metadata: {name: snug-controller, namespace: kube-system}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: snug-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: snug-controller}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
        # The controller must not move its own pod in the middle of a run.
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      serviceAccountName: snug-controller
      nodeSelector: {kubernetes.io/os: linux}
      # A run that has lost its connection tries for two minutes to revert its changes.
      terminationGracePeriodSeconds: 150
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: controller
        image: kubectl-snug # build it with ../Dockerfile, and set your registry's name for it
        # Add --pool=NAME for each pool to consolidate. Until then nothing is changed.
        args: [controller, "--metrics-address=:8080"]
        env:
        - {name: GOMEMLIMIT, value: 3500MiB}
        ports:
        - {name: metrics, containerPort: 8080}
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
        resources:
          requests: {cpu: 100m, memory: 256Mi}
          limits: {memory: 4Gi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}

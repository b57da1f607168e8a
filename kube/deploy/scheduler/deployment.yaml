apiVersion: apps/v1
kind: Deployment
metadata: {name: snug-scheduler, namespace: kube-system}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: snug-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: snug-scheduler}
    spec:
      serviceAccountName: snug-scheduler
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: scheduler
        image: snug-scheduler # build it with ../Dockerfile, and set your registry's name for it
        args: [--config=/etc/snug/profile.yaml]
        livenessProbe:
          httpGet: {path: /livez, port: 10259, scheme: HTTPS}
        readinessProbe:
          httpGet: {path: /readyz, port: 10259, scheme: HTTPS}
        resources:
          requests: {cpu: 100m, memory: 256Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: profile, mountPath: /etc/snug, readOnly: true}
      volumes:
      - name: profile
        configMap: {name: snug-scheduler}

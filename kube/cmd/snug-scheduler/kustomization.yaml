# Provides profile.yaml as a ConfigMap to the manifests in kube/deploy/scheduler.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
- name: snug-scheduler
  namespace: kube-system
  files: [profile.yaml]

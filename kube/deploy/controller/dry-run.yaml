# The controller checks each replacement pod with a server-side dry run. RBAC cannot tell a
# dry run from a real request, so an admission policy denies the real ones.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: snug-controller-dry-run}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
  - name: is-snug-controller
    expression: request.userInfo.username == "system:serviceaccount:kube-system:snug-controller"
  validations:
  - expression: has(request.dryRun) && request.dryRun
    message: snug-controller may create pods only as a dry run
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: snug-controller-dry-run}
spec: {policyName: snug-controller-dry-run, validationActions: [Deny]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: snug-controller-dry-run}
rules:
- {apiGroups: [""], resources: [pods], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: snug-controller-dry-run}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: snug-controller-dry-run}
subjects:
- {kind: ServiceAccount, name: snug-controller, namespace: kube-system}

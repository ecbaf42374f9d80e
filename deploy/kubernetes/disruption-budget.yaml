apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: metertree
  labels: &labels
    app.kubernetes.io/name: metertree
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: *labels

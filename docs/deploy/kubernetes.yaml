# Three voters with TLS, for Kubernetes 1.28 or later. docs/install.md says how to make the secret.
apiVersion: v1
kind: Service
metadata:
  name: rollcall
  namespace: rollcall
spec:
  clusterIP: None
  # No node is ready until the voters have found each other.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: rollcall}
  ports:
    - {name: grpc, port: 7400}
    - {name: https, port: 7480}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rollcall
  namespace: rollcall
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rollcall}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rollcall
  namespace: rollcall
spec:
  serviceName: rollcall
  replicas: 3
  # Founding needs every voter, so no pod may wait for another to be ready.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {app.kubernetes.io/name: rollcall}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rollcall}
    spec:
      automountServiceAccountToken: false
      # They would be variables that begin with ROLLCALL_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: rollcall}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          # On a cluster without zones, write ScheduleAnyway.
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app.kubernetes.io/name: rollcall}
      containers:
        - name: controller
          image: registry.example.com/rollcall:latest
          args: [serve]
          env:
            - name: ROLLCALL_NODE_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - name: ROLLCALL_ADVERTISE
              value: rollcall-$(ROLLCALL_NODE_ID).rollcall.rollcall.svc:7400
            - name: ROLLCALL_VOTERS
              value: 0@rollcall-0.rollcall.rollcall.svc:7400,1@rollcall-1.rollcall.rollcall.svc:7400,2@rollcall-2.rollcall.rollcall.svc:7400
            - name: ROLLCALL_LOG_FORMAT
              value: json
          ports:
            - {name: grpc, containerPort: 7400}
            - {name: https, containerPort: 7480}
          # A large state takes a while to load.
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 300
          # It passes without a quorum, so that the survivors of an outage are not restarted.
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
          # No CPU limit: a throttled leader looks like a failed one.
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rollcall}
            - {name: tls, mountPath: /etc/rollcall/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: rollcall-tls, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}

# An apply whose journal outlives its node, so that a lost one can be recovered by the next Job.
#
# If a node is lost, the next Job is refused the state lock and shows the lock's ID. Once you are sure that the pod
# which holds it is dead, create the Job again with `repair` in RECOVER and that ID in DEAD_LOCK. docs/recovery.md has
# the other choices. Nobody approves the plan here: for that, apply it in a second Job.
#
# Protect the bucket of journals as you do the state.
apiVersion: batch/v1
kind: Job
metadata:
  name: terraform-apply
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      # The time from SIGTERM to SIGKILL. Keep TFLEASH_BUDGET the same.
      terminationGracePeriodSeconds: 300
      # An account whose AWS credentials reach the state and the bucket.
      serviceAccountName: shop-deploy
      containers:
        - name: apply
          # Your image, with the engine, the module, recover.sh, rclone and tfleash. The user must own the module.
          image: infrastructure:1
          workingDir: /module
          command: ["tfleash", "--", "sh", "-ec"]
          args:
            - |
              (umask 077 && rclone copy --update journals:example-journals/shop "$TFLEASH_JOURNAL")
              terraform init -input=false
              sh recover.sh -var-file=prod.tfvars
              terraform plan -input=false -var-file=prod.tfvars -out=tfplan
              terraform apply -input=false tfplan
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities:
              drop: ["ALL"]
            seccompProfile:
              type: RuntimeDefault
          env:
            - name: RECOVER
              value: none
            - name: DEAD_LOCK
              value: ""
            - name: TFLEASH_BUDGET
              value: 300s
            - name: TFLEASH_JOURNAL
              value: /journals/shop
            - name: TFLEASH_JOURNAL_COPY
              value: rclone copy "$1" journals:example-journals/shop
            # These define rclone's remote `journals`.
            - name: RCLONE_CONFIG_JOURNALS_TYPE
              value: s3
            - name: RCLONE_CONFIG_JOURNALS_PROVIDER
              value: AWS
            - name: RCLONE_CONFIG_JOURNALS_REGION
              value: us-east-1
            - name: RCLONE_CONFIG_JOURNALS_ENV_AUTH
              value: "true"
            - name: RCLONE_CONFIG_JOURNALS_NO_CHECK_BUCKET
              value: "true"
          volumeMounts:
            - name: journals
              mountPath: /journals
      volumes:
        - name: journals
          emptyDir: {}

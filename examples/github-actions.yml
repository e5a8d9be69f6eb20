# Plan, approve, and apply the saved plan. The journal outlives its runner, so a lost one can be recovered from here.
#
# If a runner is lost, the next plan is refused the state lock and shows the lock's ID. Once you are sure that the job
# which holds it is dead, run this workflow by hand with `repair` and that ID. docs/recovery.md has the other choices.
#
# Copy recover.sh into your repository. Whoever can start this workflow can release the lock and repair the state, with
# no approval. Protect the bucket of journals as you do the state.
name: apply

on:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      recover:
        description: What to do about a run that died
        type: choice
        options: [none, dry-run, repair, in-flight, existing, forget]
      dead_lock:
        description: The ID of a state lock whose job is dead

concurrency: shop

permissions:
  contents: read
  id-token: write

defaults:
  run:
    shell: tfleash -- bash -eo pipefail {0}

env:
  TFLEASH_JOURNAL: ${{ github.workspace }}/../journals
  TFLEASH_JOURNAL_COPY: rclone copy "$1" journals:example-journals/shop
  # These define rclone's remote `journals`, which uses the job's AWS credentials.
  RCLONE_CONFIG_JOURNALS_TYPE: s3
  RCLONE_CONFIG_JOURNALS_PROVIDER: AWS
  RCLONE_CONFIG_JOURNALS_REGION: us-east-1
  RCLONE_CONFIG_JOURNALS_ENV_AUTH: "true"
  RCLONE_CONFIG_JOURNALS_NO_CHECK_BUCKET: "true"

jobs:
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: arn:aws:iam::111122223333:role/shop-deploy
          aws-region: us-east-1
      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_wrapper: false
      # Replace OWNER with the owner of the repository that you take tfleash from.
      - uses: OWNER/tfleash@v0.3.0
      - name: Install rclone
        run: sudo apt-get update && sudo apt-get install --yes rclone
      - name: Download the journals of earlier jobs
        run: (umask 077 && rclone copy --update journals:example-journals/shop "$TFLEASH_JOURNAL")
      - run: terraform init -input=false
      - name: Recover from a lost runner
        # In the environment, what a person has typed stays text.
        env:
          RECOVER: ${{ inputs.recover }}
          DEAD_LOCK: ${{ inputs.dead_lock }}
        run: sh recover.sh -var-file=prod.tfvars
      - run: terraform plan -input=false -var-file=prod.tfvars -out=tfplan
      # A plan holds secrets, and whoever can read the repository can download this.
      - uses: actions/upload-artifact@v4
        with:
          name: tfplan
          path: tfplan
          retention-days: 1

  apply:
    needs: plan
    # Give this environment required reviewers. Theirs is the approval.
    environment: production
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: arn:aws:iam::111122223333:role/shop-deploy
          aws-region: us-east-1
      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_wrapper: false
      - uses: OWNER/tfleash@v0.3.0
      - name: Install rclone
        run: sudo apt-get update && sudo apt-get install --yes rclone
      - name: Download the journals of earlier jobs
        run: (umask 077 && rclone copy --update journals:example-journals/shop "$TFLEASH_JOURNAL")
      - run: terraform init -input=false
      - uses: actions/download-artifact@v4
        with:
          name: tfplan
      - run: terraform apply -input=false tfplan

name: Audit receipts
description: Audits a pull request's bundles against its commit, its author's SSH keys and the base branch's policy.
inputs:
  bundles:
    description: Folders or globs, one to a line. Each changed zip or bundle folder in them is audited. Several get a table.
    default: receipts/*
  policy:
    description: The policy's path in the base branch.
    default: receipt.toml
  baseline:
    description: A bundle to hold the others against, in the base branch or downloaded by an earlier step.
    default: ""
  attachments:
    description: Whether the zips that are attached to the description are audited too.
    default: "true"
  required:
    description: Whether a pull request without a bundle fails.
    default: "false"
  token:
    description: A token for reading the author's public keys, so that GitHub's rate limit isn't reached.
    default: ${{ github.token }}
runs:
  using: composite
  steps:
    # Isolated mode, so that no module in the pull request's checkout can be imported.
    - name: Install receipt
      shell: bash
      working-directory: ${{ github.action_path }}
      run: |
        python3 -I -m venv "$RUNNER_TEMP/receipt"
        "$RUNNER_TEMP/receipt/bin/python" -I -m pip install --quiet --constraint constraints.txt .
    - name: Audit
      shell: bash
      env:
        RECEIPT_BUNDLES: ${{ inputs.bundles }}
        RECEIPT_POLICY: ${{ inputs.policy }}
        RECEIPT_BASELINE: ${{ inputs.baseline }}
        RECEIPT_ATTACHMENTS: ${{ inputs.attachments }}
        RECEIPT_REQUIRED: ${{ inputs.required }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        "$RUNNER_TEMP/receipt/bin/python" -I "$GITHUB_ACTION_PATH/action/audit_pull_request.py"

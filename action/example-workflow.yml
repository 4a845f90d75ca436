name: Receipts
on:
  pull_request:
    types: [opened, synchronize, reopened, edited] # an edit may attach a zip
permissions:
  contents: read
jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the policy is read from the base branch
          persist-credentials: false
      - uses: OWNER/receipt@COMMIT # where you host receipt; never `./`, which a pull request can change
        with:
          bundles: receipts/*
          policy: receipt.toml

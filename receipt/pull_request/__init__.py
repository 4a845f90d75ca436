"""The GitHub Action: finds a pull request's bundles, and audits them on the base branch's terms."""

# ntlguard train --source mnist --patch 10 --config examples/longer.yaml
# A fainter patch needs longer to sink in.
distil:
  steps: 3000
  patch_boost: 5

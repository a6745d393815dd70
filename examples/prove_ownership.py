"""Mark a model, then test a copy of it. Nothing is downloaded."""

import shutil

import ntlguard

# The key comes first, so that you can look at the strength of its patches. Small and strong ones are quick to learn.
key = ntlguard.keygen("owner-key.json", patch=60, size=16, preview="patch.png").key

run = ntlguard.train("digits", key=key, steps=300, out="shipped.safetensors")
print(f"clean accuracy {run.accuracy.allowed:.1%}, marked {run.accuracy.blocked:.1%}; publish {run.claim}")

# Later, a model turns up that looks like yours.
shutil.copy(run.model, "suspect.safetensors")
found = ntlguard.verify("suspect.safetensors", key=key, data="digits", claim=run.claim)
print(f"{found.verdict} (p = {found.p_value:.1e})")

"""Mark, timestamp, issue, leak, verify. To date the claim, give an authority's address and its root certificate."""

import sys
from pathlib import Path

import pyrage

import ntlguard

authority, root = sys.argv[1:] or (None, None)

# Any trained model would do.
trained = ntlguard.train("digits", method="supervised", size=16, steps=100, out="model.safetensors")
marked = ntlguard.mark(trained.model, data="digits", budget=0.02, owner="Example Ltd")
if authority:
    ntlguard.timestamp(marked.claim, tsa=authority, tsa_root=root)

# One customer has made an identity, as age-keygen does, and has sent only its public key.
identity = pyrage.x25519.Identity.generate()
Path("customers.csv").write_text(f"name,recipient\nAcme Ltd,{identity.to_public()}\nBolt GmbH,\nCrane Inc,\n")
sealed = ntlguard.issue(marked.model, customers="customers.csv", out="copies").copies[0].file

# That customer opens it in memory. Sealing cannot stop them from training it further and publishing it.
print(ntlguard.load(sealed, identity=str(identity)).classes)
Path("opened.safetensors").write_bytes(pyrage.decrypt(sealed.read_bytes(), [identity]))
leaked = ntlguard.train("digits", init="opened.safetensors", method="supervised", steps=30, out="leaked.safetensors")

ntlguard.verify(leaked.model, key=marked.key, claim=marked.claim, tsa_root=root, bundle="case.zip")

# An expert needs the bundle and the private folder, and not the suspect.
again = ntlguard.verify("case.zip", key=marked.private, tsa_root=root)
print(f"{again.verdict}, leaked by {again.leaked_by[0].customer}, claimed at {again.claim.timestamp}")

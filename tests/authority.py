"""A timestamp authority on loopback, made with `openssl ts`. Its certificate comes from its root through another."""

import subprocess
from pathlib import Path

CONFIG = """
[req]
distinguished_name = name
[name]
[ca]
basicConstraints = critical, CA:true
keyUsage = critical, keyCertSign
[leaf]
basicConstraints = CA:false
extendedKeyUsage = critical, timeStamping
[tsa]
default_tsa = own
[own]
serial = serial
signer_cert = leaf.pem
signer_key = leaf.key
certs = middle.pem
signer_digest = sha256
default_policy = 1.2.3.4.1
digests = sha256, sha512
ess_cert_id_alg = sha256
"""


class Authority:
    def __init__(self, folder: Path):
        self.folder, self.root = folder, folder / "root.pem"
        (folder / "tsa.cnf").write_text(CONFIG)
        for name, extensions, issuer in (("root", "ca", ""), ("middle", "ca", "root"), ("leaf", "leaf", "middle")):
            signed = f"-CA {issuer}.pem -CAkey {issuer}.key" if issuer else ""
            self.openssl(
                f"req -x509 -config tsa.cnf -extensions {extensions} -newkey ec -pkeyopt ec_paramgen_curve:P-256 "
                f"-nodes -days 30 -subj /CN=Test-{name} -keyout {name}.key -out {name}.pem {signed}"
            )

    def openssl(self, arguments):
        return subprocess.run(["openssl", *arguments.split()], cwd=self.folder, capture_output=True, check=True).stdout

    def reply(self, request):
        (self.folder / "query.tsq").write_bytes(request.body)
        return self.openssl("ts -reply -config tsa.cnf -queryfile query.tsq")

    def token_for(self, file, digest="sha256"):
        self.openssl(f"ts -query -config tsa.cnf -cert -{digest} -data {Path(file).resolve()} -out query.tsq")
        return self.openssl("ts -reply -config tsa.cnf -queryfile query.tsq")

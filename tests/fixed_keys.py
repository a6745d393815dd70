from pydantic import SecretStr

from ntlguard.vault.keys.key import new_key


def key_of(secret, patch=20, purpose="ownership", size=32, version=None):
    key = new_key(purpose=purpose, pattern="keyed", patch=patch, size=size, version=version)
    return key.model_copy(update={"secret": SecretStr(secret.hex())})

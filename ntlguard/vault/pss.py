"""Timestamps that are signed with RSASSA-PSS, as many European authorities' are. rfc3161-client cannot check those."""

import hashlib
from typing import Any

from asn1crypto.tsp import TimeStampResp
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID
from cryptography.x509.verification import Criticality, ExtensionPolicy, PolicyBuilder, Store

_HASHES = {kind.name: kind for kind in (hashes.SHA256(), hashes.SHA384(), hashes.SHA512())}


def is_pss(token: bytes) -> bool:
    return _signed_data(token)["signer_infos"][0]["signature_algorithm"]["algorithm"].native == "rsassa_pss"


def verify_pss(token: bytes, roots: list[x509.Certificate]) -> None:
    """Raise unless an authority under these roots signed this very token, at a time when it was allowed to."""
    signed = _signed_data(token)
    (signer,), info = signed["signer_infos"], signed["encap_content_info"]["content"]
    certificates = {
        (certificate.chosen.issuer.dump(), certificate.chosen.serial_number): certificate.dump()
        for certificate in signed["certificates"]
    }
    named = signer["sid"].chosen
    leaf = x509.load_der_x509_certificate(certificates[named["issuer"].dump(), named["serial_number"].native])
    attributes = {attribute["type"].native: attribute["values"].native for attribute in signer["signed_attrs"]}
    digest = hashlib.new(_HASHES[signer["digest_algorithm"]["algorithm"].native].name, bytes(info)).digest()
    if (attributes["message_digest"], attributes["content_type"]) != ([digest], ["tst_info"]):
        raise ValueError("the signature is for other content")

    key, given = leaf.public_key(), signer["signature_algorithm"]["parameters"].native
    if not isinstance(key, rsa.RSAPublicKey):
        raise ValueError("the signer has no RSA key")
    mask = padding.MGF1(_HASHES[given["mask_gen_algorithm"]["parameters"]["algorithm"]])
    key.verify(
        signer["signature"].native,
        signer["signed_attrs"].untag().dump(),
        padding.PSS(mask, given["salt_length"]),
        _HASHES[given["hash_algorithm"]["algorithm"]],
    )

    policies = {
        "ca_policy": ExtensionPolicy.permit_all()
        .require_present(x509.BasicConstraints, Criticality.AGNOSTIC, _is_authority)
        .may_be_present(x509.KeyUsage, Criticality.AGNOSTIC, _signs_certificates),
        "ee_policy": ExtensionPolicy.permit_all().require_present(x509.ExtendedKeyUsage, Criticality.CRITICAL, _dates),
    }
    builder = PolicyBuilder().store(Store(roots)).time(info.parsed["gen_time"].native).extension_policies(**policies)
    builder.build_client_verifier().verify(leaf, list(map(x509.load_der_x509_certificate, certificates.values())))


def _signed_data(token: bytes) -> Any:
    return TimeStampResp.load(token)["time_stamp_token"]["content"]


def _is_authority(_: object, __: object, constraints: x509.BasicConstraints) -> None:
    if not constraints.ca:
        raise ValueError("an issuer is no certificate authority")


def _signs_certificates(_: object, __: object, usage: x509.KeyUsage | None) -> None:
    if usage and not usage.key_cert_sign:
        raise ValueError("an issuer may not sign certificates")


def _dates(_: object, __: object, usage: x509.ExtendedKeyUsage) -> None:
    if ExtendedKeyUsageOID.TIME_STAMPING not in usage:
        raise ValueError("the signer may not make timestamps")

"""A claim's date."""

import re
import shutil
import socket
import zipfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from asn1crypto.cms import ContentInfo
from asn1crypto.tsp import TimeStampResp
from authority import Authority
from serving import serving

import ntlguard
from ntlguard.vault.timestamps import Roots, Token

CLAIM, TOKEN = Path("marked.claim.json"), Path("marked.claim.tsr")
VERIFY = ("verify", "marked.safetensors", "--evidence", "weights", "--claim", CLAIM)

pytestmark = pytest.mark.usefixtures("vendor")


@pytest.fixture
def dated(authority):
    with serving(authority.reply) as (address, _):
        return ntlguard.timestamp(CLAIM, tsa=address, tsa_root=authority.root)


def test_a_token_is_stored_checked_and_shown(cli, authority, refused):
    with serving(authority.reply) as (address, requests):
        made = cli("timestamp", CLAIM, "--tsa", address, "--json").json
        assert "never replaced" in refused("timestamp", CLAIM, "--tsa", address)
    assert len(requests) == 1 and len(requests[0].body) < 100
    assert abs(datetime.fromisoformat(made["timestamp"]) - datetime.now(UTC)) < timedelta(hours=1)
    assert (made["token"], made["authority"], made["checked"]) == (str(TOKEN), "CN=Test-leaf", False)
    assert b"OK" in authority.openssl(f"ts -verify -data {CLAIM.resolve()} -in {TOKEN.resolve()} -CAfile root.pem")
    found = ntlguard.verify("marked.safetensors", evidence="weights", claim=CLAIM, tsa_root=authority.root)
    assert found.claim.timestamp == made["timestamp"] and made["timestamp"] in found.report.read_text()


def test_a_date_that_is_not_checked_is_only_a_warning(dated, cli):
    found = cli(*VERIFY, "--json").json
    assert found["claim"]["timestamp"] is None and "NOT checked" in found["warnings"][0]


def test_a_claim_and_a_root_however_they_were_saved(dated, cli, authority):
    CLAIM.write_bytes(CLAIM.read_bytes().replace(b"\n", b"\r\n"))
    Path("root.der").write_bytes(authority.openssl("x509 -in root.pem -outform DER"))
    Path("root.txt").write_text("The root\n" + authority.root.read_text(), "utf-16", newline="\r\n")
    for root in ("root.der", "root.txt"):
        assert f"{dated.timestamp}, by CN=Test-leaf" in cli(*VERIFY, "--tsa-root", root).out
    TOKEN.write_bytes(authority.token_for(CLAIM, "sha512"))
    assert "dated" in cli(*VERIFY, "--tsa-root", "root.der").out


def test_forged_and_foreign_tokens(dated, refused, authority, tmp_path_factory):
    own, checking = TOKEN.read_bytes(), (*VERIFY, "--tsa-root", authority.root)
    year = dated.timestamp[:7].replace("-", "").encode()
    assert own.count(year) == 1
    impostor = Authority(tmp_path_factory.mktemp("impostor"))
    (impostor.folder / "middle.pem").write_text(
        (impostor.folder / "middle.pem").read_text() + impostor.root.read_text()
    )
    for content, words in (
        (impostor.token_for(CLAIM), "not signed"),
        (own[:-1] + bytes([own[-1] ^ 1]), "not signed"),
        (own.replace(year, year[:4] + b"%02d" % (int(year[4:]) % 12 + 1)), "claim.tsr"),
        (authority.token_for("marked.safetensors"), "another claim"),
        (own[:300], "damaged"),
    ):
        TOKEN.write_bytes(content)
        assert words in refused(*checking)
    TOKEN.unlink()
    assert "no timestamp" in refused(*checking)
    assert "no certificate" in refused(*VERIFY, "--tsa-root", CLAIM)
    assert "--claim" in refused("verify", "marked.safetensors", "--tsa-root", authority.root)
    with serving(impostor.reply) as (address, _):
        assert "not signed" in refused("timestamp", CLAIM, "--tsa", address, "--tsa-root", authority.root)


@pytest.mark.parametrize(
    ("reply", "code", "words"),
    [
        (b"<html>Welcome</html>", 2, "no RFC 3161"),
        (b"", 2, "no RFC 3161"),
        (bytes.fromhex("30053003020102"), 2, "refused"),
        (bytes.fromhex("30053003020100"), 2, "no RFC 3161"),
        (bytes.fromhex("300c30030201003005060355040a"), 2, "no RFC 3161"),
        (bytes(2**20 + 1), 2, "1 MiB"),
        ((404, b"", {}), 2, "404"),
        ((307, b"", {"Location": "/elsewhere"}), 2, "307"),
        ((503, b"", {}), 5, "503"),
        ("an earlier token", 2, "another request"),
    ],
    ids=lambda it: str(it)[:12],
)
def test_an_authority_that_answers_nonsense(refused, authority, reply, code, words):
    reply = authority.token_for(CLAIM) if isinstance(reply, str) else reply
    with serving(lambda _: reply) as (address, requests):
        error = refused("timestamp", CLAIM, "--tsa", address.replace("//", "//me:hunter2@"), code=code)
    assert words in error and "hunter2" not in error and len(requests) == 1


@pytest.mark.filterwarnings("ignore")
def test_no_damage_to_a_token_changes_its_date_or_crashes(dated, authority):
    whole, roots, claim = TOKEN.read_bytes(), Roots.read(authority.root), CLAIM.read_bytes()
    for place in range(len(whole)):
        with suppress(ntlguard.InputError):
            token = Token.parse(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :], "", "")
            token.require_signed(claim, roots)
            assert (token.time, token.authority) == (dated.timestamp, dated.authority)


def test_an_authority_that_is_not_there(refused):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "cannot be reached" in refused("timestamp", CLAIM, "--tsa", address, code=5)
        assert "not a claim" in refused("timestamp", "marked.private/key.json", "--tsa", address)
    assert "--tsa" in refused("timestamp", CLAIM)
    assert "http" in refused("timestamp", CLAIM, "--tsa", "authority")


def test_marking_again_keeps_the_earlier_date(dated, unmarked, authority):
    shutil.copy("marked.safetensors", "shipped.safetensors")
    ntlguard.mark(unmarked.model, out="marked.safetensors", force=True)
    (kept,) = Path("marked.private/claims").glob("*.tsr")
    flags = {"key": "marked.private", "claim": kept.with_suffix(".json"), "tsa_root": authority.root}
    assert not TOKEN.exists() and ntlguard.verify("shipped.safetensors", **flags).claim.timestamp == dated.timestamp


def test_a_root_that_another_has_signed_is_named_as_such(dated, refused, authority):
    assert "this is no root" in refused(*VERIFY, "--tsa-root", authority.folder / "middle.pem")


@pytest.mark.parametrize(("extensions", "is_sound"), [("leaf", True), ("ca", False)])
def test_a_token_that_is_signed_with_pss(dated, refused, cli, tmp_path_factory, authority, extensions, is_sound):
    own = Authority(tmp_path_factory.mktemp("pss"))
    own.openssl(
        f"req -x509 -config tsa.cnf -extensions {extensions} -newkey rsa:2048 -nodes -subj /CN=PSS -keyout rsa.key "
        "-out rsa.pem -CA middle.pem -CAkey middle.key"
    )
    info = TimeStampResp.load(own.token_for(CLAIM))["time_stamp_token"]["content"]["encap_content_info"]["content"]
    (own.folder / "info.der").write_bytes(info.contents)
    token = own.openssl(
        "cms -sign -binary -nodetach -nosmimecap -md sha256 -econtent_type 1.2.840.113549.1.9.16.1.4 -in info.der "
        "-signer rsa.pem -inkey rsa.key -keyopt rsa_padding_mode:pss -certfile middle.pem -outform DER"
    )
    reply = TimeStampResp({"status": {"status": "granted"}, "time_stamp_token": ContentInfo.load(token)}).dump()
    TOKEN.write_bytes(reply)
    assert ("by CN=PSS" in cli(*VERIFY, "--tsa-root", own.root).out) == is_sound
    assert "not signed" in refused(*VERIFY, "--tsa-root", authority.root)
    time = info.parsed["gen_time"].contents
    for forged in (reply.replace(time, time[:-2] + bytes([time[-2] ^ 1]) + b"Z"), reply[:-1] + bytes([reply[-1] ^ 1])):
        TOKEN.write_bytes(forged)
        assert "not signed" in refused(*VERIFY, "--tsa-root", own.root)


def test_the_bundles_own_command_checks_a_token_at_its_time(dated, authority):
    ntlguard.verify("marked.safetensors", evidence="weights", bundle="case.zip")
    with zipfile.ZipFile("case.zip") as bundle:
        bundle.extractall(authority.folder, ["claim.json", "claim.tsr"])
        (command,) = re.findall(r"openssl (ts -verify .* -attime SECONDS)", bundle.read("README.txt").decode())
    seconds = str(int(datetime.fromisoformat(dated.timestamp).timestamp()))
    assert b"OK" in authority.openssl(command.replace("ROOT.pem", "root.pem").replace("SECONDS", seconds))

import pytest

from launchcheck.model.redaction import end_of, redacted, shortened
from launchcheck.model.secrets import Secrets

KEY = "Zq7xZq7xZq7xZq7xZq7xZq7x"

# Each @@ stands for a secret.
LEAKS = [
    "wandb login @@",
    "wandb login --relogin --host https://wandb.example.org @@ && python train.py",
    "python -m wandb login '@@'",
    "huggingface-cli login --token @@ --add-to-git-credential",
    "docker login -u me -p @@ registry.example.org",
    "echo @@ | docker login --password-stdin",
    "wandb.login(key='@@')",
    'login("@@")',
    "sshpass -p @@ ssh node2",
    "mysql -u root -p@@ runs",
    "curl -u me:@@ https://example.org",
    "curl -H 'Authorization: Bearer @@' https://example.org",
    "authorization: Basic @@",
    "Proxy-Authorization: @@",
    "headers={'Authorization': '@@', 'Accept': 'text/plain'}",
    "X-Api-Key: @@",
    "PRIVATE-TOKEN: @@",
    "Cookie: @@",
    "sent Bearer @@ twice",
    "git+https://@@@github.com/me/repo.git@v1",
    "https://@@@example.org/a,https://@@@example.org/b",
    "https://example.org/f?X-Amz-Signature=@@&part=1",
    "https://example.org/f?a=1&access_token=@@&b=2",
    "me:@@@db.example.org/runs",
    "--api-keys @@ @@ --lr 1",
    "--apikey=@@",
    "--hfToken @@",
    "-password @@",
    "--hub_token \\\n  @@",
    "--credentials @@",
    "--wandb @@",
    "--export=ALL,HF_TOKEN=@@,LR=1",
    "HF_TOKEN_WRITE=@@ python train.py",
    "setenv HF_TOKEN @@",
    "+logger.wandb.api_key=@@",
    "++db={user:me,password:@@}",
    "{'hf_token': '@@', 'lr': 1}",
    '{"accessToken":"@@","lr":1}',
    '{\\"secret\\": \\"@@\\"}',
    "api_keys: ['@@']",
    "api_keys:\n  - @@",
    "api_key = '@@'",
    'api_key: str = "@@"',
    'os.environ["WANDB_API_KEY"] = "@@"',
    "Namespace(lr=1, token='@@', seed=2)",
    "Command '['python', 'a.py', '--api-key', '@@']' returned 1",
    "  wandb_api_key ................ @@",
    "  db_password: @@",
    "<password>@@</password>",
    "machine example.org login me password @@",
    "aws configure set aws_secret_access_key @@",
    "Incorrect API key provided: @@",
]
HARMLESS = [
    "--max-tokens 512 --max_new_tokens=128 --tokens 1000000 --tokenizer meta-llama/Llama-2-7b --tokenizer_name=gpt2-large",
    "--eos-token </s> --pad_token=[PAD] --sort-key accuracy --num_key_value_heads 8 --bos_token_id 128000",
    "--token-file /run/hf --key-path=/etc/k.pem --use-auth-token True --no-auth --keyboard us --monkey patch",
    "TOKENIZERS_PARALLELISM=false SSH_AUTH_SOCK=/tmp/a PWD=/home/me NCCL_IB_PKEY=0x8001 HF_TOKEN=$HF_TOKEN",
    "KeyError: 'layer1.weight'",
    'Missing key(s) in state_dict: "fc.weight"',
    "Unexpected token: foo; forward pass: 12ms; tokens: 123456789; ms/token: 12.5",
    "Host key verification failed. Permission denied (publickey,password).",
    "if token == other: pass",
    "{'token': None, 'lr': 1}",
    "git+https://github.com/me/repo.git@v1 ssh://git@github.com/me docker://nvcr.io/a:1@sha256:abc http://10.0.0.1:80/a@b",
    "ssh me@login.example.org; wandb login failed; docker run -u 1000:1000 -p 80:80 image",
    "in hf_hub_download_with_retries at 0123456789abcdef0123456789abcdef01234567",
]


@pytest.mark.parametrize("text", LEAKS)
def test_the_secret_goes_and_nothing_else(text):
    hidden = text.replace("@@", "***")
    assert redacted(text.replace("@@", KEY)) == hidden
    assert redacted(hidden) == hidden


@pytest.mark.parametrize("password", ["a/b", "a@b", "p@ss/w:rd", "12/ab", "a#b?c", "x"])
def test_a_urls_password_may_hold_anything(password):
    assert redacted(f"at postgres://me:{password}@db/runs now") == "at postgres://***@db/runs now"


@pytest.mark.parametrize(
    "prefix", ["hf_", "ghp_", "github_pat_", "glpat-", "sk-proj-", "xoxb-", "AIza", "eyJhbGciOiJI."]
)
def test_a_known_shape_needs_no_name(prefix):
    assert redacted(f"cannot open '{prefix}{KEY}'") == "cannot open '***'"


def test_a_private_key_goes_whole():
    lines = ["-----BEGIN RSA PRIVATE " + "KEY-----", KEY, KEY + "==", "-----END RSA PRIVATE " + "KEY-----"]
    assert redacted("\n".join(lines)) == lines[0] + "***" + lines[-1]


@pytest.mark.parametrize("text", HARMLESS)
def test_harmless_words_stay(text):
    assert redacted(text) == text
    assert Secrets({}, []).hide(tuple(text.split())) == tuple(text.split())


def test_an_argument_is_hidden_to_the_end_of_its_word():
    words = (
        "x",
        "--password",
        "two, words",
        "--secret=a b;c=d",
        "-H",
        "Authorization: Bearer a",
        "b.py",
        "-c",
        "TOKEN=a b",
    )
    hidden = ("x", "--password", "***", "--secret=***", "-H", "Authorization: Bearer ***", "b.py", "-c", "TOKEN=*** b")
    assert Secrets({}, []).hide(words) == hidden


@pytest.mark.parametrize("text", LEAKS)
def test_no_cut_leaves_a_part_of_a_secret(text):
    if "echo" in text:  # only what follows shows that it is one
        text = text.partition("|")[2]
    text = "so it began " + text.replace("@@", KEY) + " and so it ended"
    for most in range(1, len(text)):
        assert "Zq" not in redacted(shortened(text, most)) + redacted(end_of(text, most)), most


@pytest.mark.parametrize(
    "unit",
    ["a", "key", "key=", "key ", "tokens=a,", "--keys a ", "://", "://a:", "a:b", " login", "token='", "token=[", "sshpass -",
     "eyJ", "eyJaaaaaaaaa-", "cookie:", "echo 'a", "echo ''", "key>", " ", "@"],
)  # fmt: skip
def test_a_long_text_ends(unit):
    """In quadratic time each would take hours."""
    assert redacted("login -p @ " + unit * (200_000 // len(unit)) + f"\n\n. token={KEY}").endswith("***")

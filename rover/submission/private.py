"""What a user would not mean to hand in."""

import re

_HISTORY = re.compile(r"(^|/)\.(git|hg|svn)(/|$)")
_SECRET_NAME = re.compile(
    r"(^|/)(\.env(\.\w+)?|\.netrc|\.pypirc|\.git-credentials|id_(rsa|dsa|ecdsa|ed25519)"
    r"|(credentials|secrets?|kaggle)\.(json|toml|ya?ml|txt)|\.(ssh|aws|gnupg)/.*)$"
    r"|\.(key|p12|pfx)$"
)
# Private keys, and the tokens of AWS, GitHub, GitLab, Hugging Face, Slack and model APIs.
_SECRET_TEXT = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY|\b(AKIA[0-9A-Z]{16}\b|(gh[opsu]|hf)_[A-Za-z0-9]{30}"
    rb"|github_pat_\w{30}|(glpat|xox[abp]|sk-ant|sk-proj)-[\w-]{20}|sk-[A-Za-z0-9]{32})"
    rb"|(?i:(api_?key|secret|token|password)['\"\]]{0,2} ?[=:] ?['\"](?=[^'\"]*\d)[\w+/-]{24})"
)


def private_part(name: str, content: bytes) -> tuple[str, str] | None:
    """The file or folder that looks private, and why."""
    if history := _HISTORY.search(name):
        return name[: history.end()], "it is a repository's history"
    if _SECRET_NAME.search(name):
        return name, "its name looks like a secret's"
    if secret := _SECRET_TEXT.search(content):
        line = content.count(b"\n", 0, secret.start()) + 1
        return name, f"its line {line} looks like a secret"
    return None

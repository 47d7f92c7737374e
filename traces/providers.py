"""The hosts that serve models. `record` opens TLS for these, and names providers by them."""

from fnmatch import fnmatchcase
from functools import lru_cache

_HOSTS = {
    "anthropic": ["api.anthropic.com", "aws-external-anthropic.*.api.aws", "claude.googleapis.com"],
    "avian": ["api.avian.io"],
    "aws": ["bedrock-runtime*.amazonaws.com", "bedrock-mantle.*.api.aws"],
    "azure": ["*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com"],
    "baseten": ["inference.baseten.co"],
    "cerebras": ["api.cerebras.ai"],
    "chatgpt": ["chatgpt.com"],
    "dashscope": ["dashscope*.aliyuncs.com"],
    "deepinfra": ["api.deepinfra.com"],
    "deepseek": ["api.deepseek.com"],
    "doubleword": ["api.doubleword.ai"],
    "fireworks": ["api.fireworks.ai"],
    "github-copilot": ["api*.githubcopilot.com"],
    "google": [
        "generativelanguage.googleapis.com",
        "cloudcode-pa.googleapis.com",
        "*aiplatform.googleapis.com",
        "aiplatform.*.rep.googleapis.com",
    ],
    "groq": ["api.groq.com"],
    "huggingface": ["router.huggingface.co"],
    "minimax": ["api.minimax.io", "api.minimaxi.com"],
    "mistral": ["api.mistral.ai", "codestral.mistral.ai"],
    "moonshotai": ["api.moonshot.ai", "api.moonshot.cn", "api.kimi.com"],
    "novita": ["api.novita.ai"],
    "nvidia": ["integrate.api.nvidia.com"],
    "ollama": ["ollama.com"],
    "openai": ["api.openai.com", "*.api.openai.com"],
    "opencode": ["opencode.ai"],
    "openrouter": ["openrouter.ai"],
    "perplexity": ["api.perplexity.ai"],
    "together": ["api.together.xyz", "api.together.ai"],
    "venice": ["api.venice.ai"],
    "vercel": ["ai-gateway.vercel.sh"],
    "x-ai": ["api.x.ai"],
    "zai": ["api.z.ai"],
    "zhipuai": ["open.bigmodel.cn"],
}
_PROVIDERS = {pattern: name for name, patterns in _HOSTS.items() for pattern in patterns}


@lru_cache(maxsize=256)
def provider_at(host: str) -> str | None:
    wildcards = (
        name for hosts, name in _PROVIDERS.items() if "*" in hosts and fnmatchcase(host, hosts)
    )
    return _PROVIDERS.get(host) or next(wildcards, None)


def has_provider_under(domain: str) -> bool:
    return bool(provider_at(domain)) or any(hosts.endswith(f".{domain}") for hosts in _PROVIDERS)


def is_known_provider(name: str) -> bool:
    return name in _HOSTS

"""The providers that we know: their hosts, their variables, and what others call them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache


@dataclass(frozen=True, slots=True)
class Provider:
    """A company or a kind of server that serves models."""

    name: str
    hosts: tuple[str, ...] = ()
    """`record` opens TLS for these. `*` stands for any text."""
    url_words: tuple[str, ...] = ()
    """In a variable such as `GROQ_BASE_URL`, the words that say that it names a model server."""
    key_prefixes: tuple[str, ...] = ()
    """How the variables that hold its keys begin, if not with its name."""
    key_variables: tuple[str, ...] = ()
    """Those without which its tools do not start."""
    base_urls: Mapping[str, str] = field(default_factory=dict)
    """The variables that its SDKs read, each with the path in which its value must end."""
    aliases: tuple[str, ...] = ()
    """What LiteLLM and agent tools call it, besides its name."""
    otel_name: str | None = None
    """Its `gen_ai.provider.name` in OpenTelemetry's conventions, if not its name."""
    resells: bool = False
    """It serves other makers' models, so their list prices stand in where it has no list."""

    def owns_key(self, variable: str) -> bool:
        """Says whether a variable, by its name, holds a key of this provider."""
        return variable.startswith(self.key_prefixes or self.name.upper())


_OPENAI_KEYS = ("OPENAI", "CODEX")
_TABLE = (
    Provider(
        "anthropic",
        ("api.anthropic.com", "aws-external-anthropic.*.api.aws", "claude.googleapis.com"),
        url_words=("ANTHROPIC", "CLAUDE"),
        key_prefixes=("ANTHROPIC", "CLAUDE"),
        key_variables=("ANTHROPIC_API_KEY",),
        base_urls={"ANTHROPIC_BASE_URL": ""},
    ),
    Provider("arcee", ("api.arcee.ai",)),
    Provider("avian", ("api.avian.io",)),
    Provider(
        "aws",
        ("bedrock-runtime*.amazonaws.com", "bedrock-mantle.*.api.aws"),
        aliases=("bedrock", "amazon-bedrock"),
        otel_name="aws.bedrock",
    ),
    Provider(
        "azure",
        ("*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com"),
        url_words=("AZURE_AI",),
        otel_name="azure.ai.openai",
    ),
    Provider("baseten", ("inference.baseten.co",)),
    Provider("cerebras", ("api.cerebras.ai",), url_words=("CEREBRAS",)),
    Provider(
        "chatgpt",
        ("chatgpt.com",),
        key_prefixes=_OPENAI_KEYS,
        aliases=("openai-codex",),
        resells=True,
    ),
    Provider("cloudflare", ("api.cloudflare.com", "gateway.ai.cloudflare.com"), resells=True),
    Provider("cohere", ("api.cohere.ai", "api.cohere.com")),
    Provider(
        "databricks", ("*.cloud.databricks.com", "*.azuredatabricks.net", "*.gcp.databricks.com")
    ),
    Provider("dashscope", ("dashscope*.aliyuncs.com", "coding*.dashscope.aliyuncs.com")),
    Provider("deepinfra", ("api.deepinfra.com",)),
    Provider("deepseek", ("api.deepseek.com",), url_words=("DEEPSEEK",)),
    Provider("doubleword", ("api.doubleword.ai",)),
    Provider(
        "fireworks",
        ("api.fireworks.ai",),
        url_words=("FIREWORKS",),
        aliases=("fireworks_ai",),
    ),
    Provider("github-copilot", ("api*.githubcopilot.com",), aliases=("github_copilot",)),
    Provider(
        "google",
        (
            "generativelanguage.googleapis.com",
            "cloudcode-pa.googleapis.com",
            "*aiplatform.googleapis.com",
            "aiplatform.*.rep.googleapis.com",
        ),
        url_words=("GEMINI", "VERTEX"),
        key_prefixes=("GOOGLE", "GEMINI", "VERTEX"),
        key_variables=("GEMINI_API_KEY",),
        base_urls={"GOOGLE_GEMINI_BASE_URL": "", "GOOGLE_VERTEX_BASE_URL": ""},
        aliases=("gemini", "vertex_ai", "vertex", "google-vertex", "google-vertex-anthropic"),
        otel_name="gcp.gen_ai",
    ),
    Provider("groq", ("api.groq.com",), url_words=("GROQ",)),
    Provider("huggingface", ("router.huggingface.co",), key_prefixes=("HF", "HUGGINGFACE")),
    Provider("meta", ("api.meta.ai",)),
    Provider("minimax", ("api.minimax.io", "api.minimaxi.com")),
    Provider(
        "mistral",
        ("api.mistral.ai", "codestral.mistral.ai"),
        url_words=("MISTRAL",),
        otel_name="mistral_ai",
    ),
    Provider(
        "moonshotai",
        ("api.moonshot.ai", "api.moonshot.cn", "api.kimi.com"),
        url_words=("MOONSHOT",),
        key_prefixes=("MOONSHOT", "KIMI"),
        aliases=("moonshot",),
    ),
    Provider("novita", ("api.novita.ai",)),
    Provider("nvidia", ("integrate.api.nvidia.com",)),
    Provider("ollama", ("ollama.com",), url_words=("OLLAMA",), aliases=("ollama_chat",)),
    Provider(
        "openai",
        ("api.openai.com", "*.api.openai.com"),
        url_words=("OPENAI",),
        key_prefixes=_OPENAI_KEYS,
        key_variables=("OPENAI_API_KEY", "CODEX_API_KEY"),
        base_urls={"OPENAI_BASE_URL": "/v1", "OPENAI_API_BASE": "/v1"},
    ),
    Provider("opencode", ("opencode.ai",), resells=True),
    Provider("openrouter", ("openrouter.ai",), url_words=("OPENROUTER",)),
    Provider("ovhcloud", ("oai.endpoints.kepler.ai.cloud.ovh.net",)),
    Provider("perplexity", ("api.perplexity.ai",)),
    Provider("quicksilverpro", ("api.quicksilverpro.io",)),
    Provider(
        "together",
        ("api.together.xyz", "api.together.ai"),
        url_words=("TOGETHER",),
        aliases=("together_ai",),
    ),
    Provider("venice", ("api.venice.ai",)),
    Provider(
        "vercel", ("ai-gateway.vercel.sh",), key_prefixes=("AI_GATEWAY", "VERCEL"), resells=True
    ),
    Provider("vllm", url_words=("VLLM",), aliases=("hosted_vllm",)),
    Provider("voyageai", ("api.voyageai.com",)),
    Provider(
        "x-ai",
        ("api.x.ai",),
        url_words=("XAI",),
        key_prefixes=("XAI",),
        aliases=("xai",),
        otel_name="x_ai",
    ),
    Provider("zai", ("api.z.ai",)),
    Provider("zhipuai", ("open.bigmodel.cn",), key_prefixes=("ZHIPU",)),
)

FREE_MODEL_PATTERN = r"(?i)[-:]free$"
"""How gateways name a model that costs nothing."""

PROVIDERS = {provider.name: provider for provider in _TABLE}
ALIASES = {alias: provider.name for provider in _TABLE for alias in provider.aliases}
USUAL_KEYS = tuple(name for provider in _TABLE for name in provider.key_variables)

_BY_HOST = {pattern: provider.name for provider in _TABLE for pattern in provider.hosts}


@lru_cache(maxsize=256)
def provider_at(host: str) -> str | None:
    """Returns the name of the provider that serves models at `host`."""
    wildcards = (
        name for hosts, name in _BY_HOST.items() if "*" in hosts and fnmatchcase(host, hosts)
    )
    return _BY_HOST.get(host) or next(wildcards, None)


def provider_named(name: str) -> str | None:
    """Returns our name for the provider that a tool's log names."""
    return ALIASES.get(name, name) or None


def has_provider_under(domain: str) -> bool:
    """Says whether a provider has a host in this domain."""
    return bool(provider_at(domain)) or any(hosts.endswith(f".{domain}") for hosts in _BY_HOST)


def is_known_provider(name: str) -> bool:
    """Says whether `name` is a provider with hosts of its own, and no server that users run."""
    return name in PROVIDERS and bool(PROVIDERS[name].hosts)


def otel_name(name: str) -> str:
    """Returns what OpenTelemetry's conventions call a provider."""
    provider = PROVIDERS.get(name)
    return provider.otel_name if provider and provider.otel_name else name

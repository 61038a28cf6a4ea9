"""Ways to write one pod, each with how kubectl 1.34.3 and its apiserver take it.

`tests/e2e/test_yaml.py` checks these answers against the real programs, and `test_forms.py` checks `lint`
against them. An answer is the init container's CPU limit in thousandths if the pod is Guaranteed.
"""

import json
import textwrap

import yaml

REFUSED, BURSTABLE = "refused", "Burstable"

POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: db
spec:
  initContainers:
    - name: warm
      image: x
      resources:
        limits:
          cpu: 4
          memory: 1Gi
  containers:
    - name: app
      image: x
      resources:
        limits: {cpu: 1, memory: 1Gi}
"""
VALUE = yaml.safe_load(POD)
JSON = json.dumps(VALUE, indent=2)
FLOW = yaml.safe_dump(VALUE, default_flow_style=True)
MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\n"
MAP_JSON = json.dumps(yaml.safe_load(MAP))
_RESOURCES = "      resources:\n        limits:\n          cpu: 4\n          memory: 1Gi\n"


def cpu(text):
    return POD.replace("cpu: 4", f"cpu: {text}")


def resources(text):
    """The pod with these lines in place of its init container's `resources`."""
    return POD.replace(_RESOURCES, textwrap.indent(text, " " * 6) + "\n")


def limits(text):
    return resources(f"resources:\n  limits:\n{textwrap.indent(text, '    ')}")


def in_container(text):
    return POD.replace("      image: x\n", f"      image: x\n      {text}\n", 1)


def in_spec(text):
    return f"{POD}  {text}\n"


def in_metadata(text):
    return POD.replace("  name: db\n", f"  name: db\n  {text}\n")


def annotation(text):
    return in_metadata(f"annotations:\n    note: {text}")


_CPUS = {
    4000: r"""4 | +4 | 04 | 0o4 | 0O4 | 0x4 | 0X4 | +0x4 | 0b100 | 0B100 | 0b1_00 | 4_ | 0_4 | 0x_4
        | 4. | 4.0 | 4.000 | 04.0 | 4e0 | 4E+0 | 40e-1 | .4e1 | 0.4e+01 | +.4e1 | 4_0e-1 | 4.0_0
        | 4000m | +4000m | 04000m | 4000000u | 4000000000n | 0.004k | 3.9999 | 3999.5m
        | 3.99999999999999999999 | 4.00000000000000000001 | "4" | '4' | "4.0" | "4." | "+4" | "04"
        | "4e0" | " 4 " | "\x34" | "\u0034" | !!int 4 | !!int "4" | !!int "0x4" | !!float 4
        | !!float "4.0" | !!str 4 | ! 4 | !local 4 | !<tag:yaml.org,2002:int> 4 | !!binary NA==
        | &four 4 | &four !!str 4 | 4 # cores""",
    8000: """010 | 0o10 | 08 | 0_10 | +010 | !!int "010" | !!float 010""",
    10000: """0xA | 0xa | 1_0 | 1__0 | 1e1 | 012 | 010.0 | "010" | '010' | !!str 010 | !local 010 | ! 010""",
    19000: "019",
    500: """.5 | 0.5 | 5e-1 | 500m | ".5" """,
    4001: """4.0001 | "4.00000000000000000001" """,
    BURSTABLE: """0 | -0 | 0.0 | 0x0 | "0" | 0m | ~ | null | Null | NULL | !!null "" |""",
    REFUSED: r"""-4 | -0x4 | 4,0 | 4 m | 4K | 4cores | four | _4 | 1:30 | 0x | 0b2 | 0o8 | 0x4m
        | 4_000m | 1.2.3 | 4e | 4e0.5 | "0x4" | "4_0" | "" | "null" | "4\n" | "\t4" | !!str 0x4
        | !!int 4.5 | !!int four | !!float four | !!bool 4 | !!null 4 | !!timestamp 4 | !!binary 4
        | true | yes | n | .inf | -.INF | .nan | 2026-01-01 | [4] | {cores: 4} | *missing | 4#cores
        | @4 | `4` | %4 | "4 | 4: 4""",
}
_ANNOTATIONS = {
    4000: r"""text | "true" | 'no' | "010" | tRue | yEs | nULL | oN | ~ | NULL | 1:30 | 190:20:30.15
        | 2026-01-01 | 2026-01-01T00:00:00Z | 2026-01-01 10:00:00 +5 | 1.2.3 | 0x | 1e | . | + | .Nan
        | inf | NaN | 1e999 | ._5 | = | << | 0xFFFFFFFFFFFFFFFFF | !!str true | !!timestamp 2026-01-01
        | !!binary aGk= | !Ref other | "\e\0\N\_\L" | "\U0001F600" | 'it''s' | a#b | a:b | café""",
    REFUSED: r"""true | True | TRUE | false | y | Y | N | yes | No | ON | off | 1 | 1.10 | 1e3 | 0x1F
        | 1_000 | 0o17 | 99999999999999999999999 | [a] | {a: b} | !!bool "yes" | !!int "1" | "\q"
        | "\ud83d\ude00" | a: b | - a""",
}


def _spellings(title, write, table):
    return {
        f"{title}: {text.strip()}": (write(text.strip()), answer)
        for answer, texts in table.items()
        for text in texts.split("|")
    }


FORMS = {
    **_spellings("cpu", cpu, _CPUS),
    **_spellings("annotation", annotation, _ANNOTATIONS),
    "block scalar, stripped": (cpu("|-\n            4"), 4000),
    "folded scalar, stripped": (cpu(">-\n            4"), 4000),
    "block scalar with its line break": (cpu("|\n            4"), REFUSED),
    "value on the next line": (cpu("\n            4"), 4000),
    "memory with underscores": (limits("cpu: 4\nmemory: 1_000_000_000"), 4000),
    "memory with an exponent": (limits("cpu: 4\nmemory: 1e9"), 4000),
    "memory in hexadecimal": (limits("cpu: 4\nmemory: 0x40000000"), 4000),
    "memory in GB": (limits("cpu: 4\nmemory: 1GB"), REFUSED),
    "memory in lower case": (limits("cpu: 4\nmemory: 1gi"), REFUSED),
    # Requests
    "request spelt otherwise": (
        resources("resources: {limits: {cpu: 8, memory: 1Gi}, requests: {cpu: 010}}"),
        8000,
    ),
    "request left empty": (
        resources("resources: {limits: {cpu: 4, memory: 1Gi}, requests: {cpu: }}"),
        BURSTABLE,
    ),
    "request of 0": (resources("resources: {limits: {cpu: 4, memory: 1Gi}, requests: {cpu: 0}}"), BURSTABLE),
    "requests null": (resources("resources: {limits: {cpu: 4, memory: 1Gi}, requests: Null}"), 4000),
    "request above its limit": (
        resources("resources: {limits: {cpu: 4, memory: 1Gi}, requests: {cpu: 5}}"),
        REFUSED,
    ),
    "limit left empty": (resources("resources: {limits: {cpu: , memory: 1Gi}, requests: {cpu: 4}}"), REFUSED),
    # Merges and anchors
    "merge": (limits("<<: {cpu: 4, memory: 1Gi}"), 4000),
    "key after a merge": (limits("<<: {cpu: 4, memory: 1Gi}\ncpu: 2"), 2000),
    "key before a merge": (limits("cpu: 2\n<<: {cpu: 4, memory: 1Gi}"), 4000),
    "merge of a list": (limits("<<: [{cpu: 2}, {cpu: 4, memory: 1Gi}]"), 2000),
    "key before the merge of a list": (limits("cpu: 3\n<<: [{cpu: 2}, {cpu: 4, memory: 1Gi}]"), 2000),
    "two merges": (limits("<<: {cpu: 2}\n<<: {cpu: 4, memory: 1Gi}"), 4000),
    "merge within a merge": (limits("<<: {cpu: 2, <<: {cpu: 4, memory: 1Gi}}"), 4000),
    "merge of an empty list": (limits("<<: []\ncpu: 4\nmemory: 1Gi"), 4000),
    "tagged merge": (limits('!!merge "<<": {cpu: 4, memory: 1Gi}'), 4000),
    "quoted merge key": (limits('"<<": {cpu: 4, memory: 1Gi}'), REFUSED),
    "merge of a scalar": (limits("<<: 4\ncpu: 4\nmemory: 1Gi"), REFUSED),
    "merge of null": (limits("<<:\ncpu: 4\nmemory: 1Gi"), REFUSED),
    "merge of a list of lists": (limits("<<: [[{cpu: 4}]]\nmemory: 1Gi"), REFUSED),
    "merge of an aliased list": (
        resources("env: &e []\nresources: {limits: {<<: *e, cpu: 4, memory: 1Gi}}"),
        REFUSED,
    ),
    "merge is shallow": (
        resources("resources: {<<: {limits: {cpu: 2, memory: 1Gi}}, limits: {cpu: 4}}"),
        BURSTABLE,
    ),
    "merge that overrides `items`": (
        in_spec(
            "volumes: [{name: a, configMap: &m {name: c, items: []}}, "
            "{name: b, configMap: {<<: *m, items: []}}]"
        ),
        4000,
    ),
    "merge at the top": (POD.replace("apiVersion: v1\nkind: Pod", "<<: {apiVersion: v1, kind: Pod}"), 4000),
    "alias of a mapping": (resources("resources: {requests: &r {cpu: 4, memory: 1Gi}, limits: *r}"), 4000),
    "alias of a scalar": (
        resources("resources: {requests: {cpu: &c 010}, limits: {cpu: *c, memory: 1Gi}}"),
        8000,
    ),
    "alias as a key": (resources("resources: {requests: {&k cpu: 4}, limits: {*k : 4, memory: 1Gi}}"), 4000),
    "anchor defined again": (
        resources("workingDir: &c a\nresources: {requests: {cpu: &c 4}, limits: {cpu: *c, memory: 1Gi}}"),
        4000,
    ),
    "alias before its anchor": (resources("resources: {limits: *r, requests: &r {cpu: 4}}"), REFUSED),
    "alias within its anchor": (resources("resources: &r {limits: *r}"), REFUSED),
    "anchor of another document": (f"{MAP}data: {{a: &c '4'}}\n---\n{cpu('*c')}", REFUSED),
    # Keys
    "key twice": (limits("cpu: 2\nmemory: 1Gi\ncpu: 4"), 4000),
    "mapping twice": (resources("resources: {limits: {cpu: 2, memory: 1Gi}, limits: {cpu: 4}}"), BURSTABLE),
    "metadata twice": (f"{POD}metadata: {{name: other}}\n", 4000),
    "kind twice": (f"kind: Service\n{POD}", 4000),
    "quoted keys": (limits("\"cpu\": 4\n'memory': 1Gi"), 4000),
    "explicit key": (limits("? cpu\n: 4\nmemory: 1Gi"), 4000),
    "tagged key": (limits("!!str cpu: 4\nmemory: 1Gi"), 4000),
    "space before the colon": (limits("cpu : 4\nmemory: 1Gi"), 4000),
    "number and boolean as keys": (in_metadata("annotations: {1: a, on: b, 1.5: c}"), 4000),
    "null as a key": (in_metadata("annotations: {~: a}"), REFUSED),
    "list as a key": (in_metadata("annotations: {[a]: b}"), REFUSED),
    "misspelt resources": (POD.replace("resources:", "resouces:", 1), REFUSED),
    "capital in a field": (POD.replace("resources:", "Resources:", 1), REFUSED),
    "misspelt limits": (POD.replace("limits:", "limit:", 1), REFUSED),
    "misspelt init containers": (POD.replace("initContainers", "initcontainers"), REFUSED),
    "limits beside resources": (resources("resources:\nlimits: {cpu: 4, memory: 1Gi}"), REFUSED),
    "cpu beside limits": (resources("resources: {limits: {memory: 1Gi}, cpu: 4}"), REFUSED),
    "capital in a resource": (limits("CPU: 4\nmemory: 1Gi"), REFUSED),
    "two containers of one name": (POD.replace("name: app", "name: warm"), REFUSED),
    # Types and nulls
    "integer with a fraction of 0": (in_spec("terminationGracePeriodSeconds: 30.0"), 4000),
    "integer with an exponent": (in_spec("terminationGracePeriodSeconds: 3e1"), 4000),
    "integer in octal": (in_spec("terminationGracePeriodSeconds: 036"), 4000),
    "integer with a fraction": (in_spec("terminationGracePeriodSeconds: 30.5"), REFUSED),
    "integer in quotes": (in_spec('terminationGracePeriodSeconds: "30"'), REFUSED),
    "integer as a boolean": (in_spec("terminationGracePeriodSeconds: yes"), REFUSED),
    "boolean as a word": (in_spec("hostNetwork: Yes"), 4000),
    "boolean in quotes": (in_spec('hostNetwork: "true"'), REFUSED),
    "name that is a boolean": (POD.replace("name: warm", "name: no"), REFUSED),
    "name that is a number": (POD.replace("name: warm", "name: 1e3"), REFUSED),
    "pod's name that is a number": (POD.replace("name: db", "name: 010"), REFUSED),
    "name that is a date": (POD.replace("name: warm", "name: 2026-01-01"), 4000),
    "number among the arguments": (in_container("args: [--port, 80]"), REFUSED),
    "number as a variable": (in_container("env: [{name: A, value: 1}]"), REFUSED),
    "null as a variable": (in_container("env: [{name: A, value: ~}]"), 4000),
    "boolean as a label": (in_metadata("labels: {canary: true}"), REFUSED),
    "boolean as a node selector": (in_spec("nodeSelector: {pinned: on}"), REFUSED),
    "annotations null": (in_metadata("annotations: NULL"), 4000),
    "annotations tagged null": (in_metadata("annotations: !!null"), 4000),
    "restart policy null": (in_container("restartPolicy: Null"), 4000),
    "resources null": (resources("resources: ~"), BURSTABLE),
    "resources as a list": (resources("resources: []"), REFUSED),
    "resources as text": (resources('resources: ""'), REFUSED),
    "tagged collections": (resources("resources: !!map {limits: !local {cpu: 4, memory: 1Gi}}"), 4000),
    # Flow style and JSON
    "flow": (FLOW, 4000),
    "flow after a separator": (f"---\n{FLOW}", 4000),
    "flow with single quotes": (JSON.replace('"', "'"), 4000),
    "flow with quoted keys": (JSON.replace('"warm"', "warm"), 4000),
    "flow with trailing commas": (JSON.replace('"1Gi"', '"1Gi",'), 4000),
    "flow without a space": (resources("resources: {limits: {cpu:4, memory: 1Gi}}"), REFUSED),
    "flow without a space after quotes": (resources('resources: {"limits":{"cpu":4,"memory":"1Gi"}}'), 4000),
    "flow with colons in a value": (in_container("args: [http://a:80/b]"), 4000),
    "JSON": (JSON, 4000),
    "JSON with tabs": (json.dumps(VALUE, indent="\t"), 4000),
    "JSON with a comment before": (f"# pod\n{JSON}", 4000),
    "JSON with a comment within": (JSON.replace('"Pod",', '"Pod", # a pod'), 4000),
    "JSON with a comment after": (f"{JSON}\n# end\n", 4000),
    "JSON with a comment of C": (JSON.replace('"Pod",', '"Pod", // a pod'), REFUSED),
    "JSON with an octal number": (JSON.replace('"cpu": 4', '"cpu": 010'), 8000),
    "JSON with an exponent": (JSON.replace('"cpu": 4', '"cpu": 0.4E1'), 4000),
    "JSON with a fraction of 0": (
        JSON.replace('"spec": {', '"spec": {"terminationGracePeriodSeconds": 30.0,'),
        4000,
    ),
    "JSON with a key twice": (JSON.replace('"cpu": 4', '"cpu": 2, "cpu": 4'), 4000),
    "JSON with a surrogate pair": (
        JSON.replace('"db"', r'"db", "annotations": {"a": "\ud83d\ude00\/"}'),
        4000,
    ),
    "JSON cut short": (JSON[:-20], REFUSED),
    "JSON after JSON": (MAP_JSON + JSON, 4000),
    "JSON, a separator and JSON": (f"{MAP_JSON}\n---\n{JSON}", 4000),
    "YAML after JSON": (f"{MAP_JSON}\n{POD}", 4000),
    "JSON after YAML": (f"{MAP}---\n{JSON}", 4000),
    "YAML after two of JSON": (f"{MAP_JSON}\n{MAP_JSON}\n---\n{POD}", REFUSED),
    "List": (f"apiVersion: v1\nkind: List\nitems:\n-\n{textwrap.indent(POD, '  ')}", 4000),
    # Document markers
    "separator first": (f"---\n{POD}", 4000),
    "separator last": (f"{POD}---", 4000),
    "empty documents": (f"---\n---\n# none\n---\nnull\n---\n{POD}---\n~\n", 4000),
    "separator with a comment": (f"{MAP}--- # the pod\n{POD}", 4000),
    "separator with a comment and no space": (f"{MAP}---#\n{POD}", 4000),
    "first separator with a comment and no space": (f"---#\n{POD}", REFUSED),
    "separator with spaces": (f"{MAP}---  \t\n{POD}", 4000),
    "separator with a tag": (f"--- !!map\n{POD}", REFUSED),
    "separator with the document": (f"--- {FLOW}", REFUSED),
    "four dashes": (f"{MAP}----\n{POD}", REFUSED),
    "indented separator in a scalar": (annotation("|\n      ---\n      a"), 4000),
    "end marker": (f"{POD}...\n", 4000),
    "end marker and a separator": (f"{MAP}...\n---\n{POD}", 4000),
    "document after an end marker": (f"{POD}...\n{cpu(2)}", 4000),
    "text after an end marker": (f"{POD}...\n]] not: [YAML\n", 4000),
    "flow after flow": (FLOW + FLOW.replace("cpu: 4", "cpu: 2"), 4000),
    "version directive": (f"%YAML 1.1\n---\n{POD}", REFUSED),
    "tag directive": (f"%TAG !k! tag:yaml.org,2002:\n---\n{cpu('!k!int 4')}", REFUSED),
    # White space and encodings
    "indented throughout": (textwrap.indent(POD, "    "), 4000),
    "no last line break": (POD.rstrip(), 4000),
    "tab as indentation": (POD.replace("  name: db", "\tname: db"), REFUSED),
    "tab after a colon": (POD.replace("cpu: 4", "cpu:\t4\t"), 4000),
    "no-break space": (POD.replace("cpu: 4", "cpu:\xa04"), REFUSED),
    "control character": (annotation("a\x1bb"), REFUSED),
    "CRLF": (f"{MAP}---\n{POD}".replace("\n", "\r\n"), 4000),
    "CR": (POD.replace("\n", "\r"), 4000),
    "UTF-8 with a mark": (POD.encode("utf-8-sig"), 4000),
    "JSON with a mark": (JSON.encode("utf-8-sig"), 4000),
    "mark after a separator": (f"{MAP}---\n\ufeff{POD}", 4000),
    "UTF-16LE with a mark": (f"\ufeff{POD}".encode("utf-16-le"), 4000),
    "UTF-16BE with a mark": (f"\ufeff{JSON}".encode("utf-16-be"), 4000),
    "UTF-16 without a mark": (POD.encode("utf-16-le"), REFUSED),
    "UTF-32": (POD.encode("utf-32"), REFUSED),
    "Latin-1": (annotation("café").encode("latin-1"), 4000),
}

# Where `lint` differs on purpose: the text, kubectl's answer and its own. The manual gives the reasons.
DIFFERENCES = {
    "Markdown fence": (f"```yaml\n{POD}```\n", REFUSED, 4000),
    "Helm's message first": (f"Pulled: example/chart:1\n---\n{POD}", REFUSED, 4000),
    "array of objects": (f"[{JSON}]", REFUSED, 4000),
    "field that lint does not read": (in_spec("colour: red"), REFUSED, 4000),
    "two files joined without a separator": (POD + cpu(2), 2000, REFUSED),
}


def as_bytes(text):
    return text if isinstance(text, bytes) else text.encode()

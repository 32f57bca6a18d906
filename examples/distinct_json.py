"""Eight distinct JSON objects. Distinct tokens would not do, since many spell the same object.

It needs `pip install ".[text,export]"`, and no torch.

    python examples/distinct_json.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import sys

import sbs_fast as sbs

REQUEST = "Describe a pet as JSON, with its animal, its colour and its age."
SCHEMA = {
    "type": "object",
    "properties": {
        "animal": {"enum": ["cat", "dog", "rabbit", "parrot"]},
        "colour": {"enum": ["black", "white", "brown"]},
        "age": {"type": "integer", "minimum": 1, "maximum": 15},
    },
    "required": ["animal", "colour", "age"],
    "additionalProperties": False,
}


def main() -> None:
    with sbs.TextModel(sys.argv[1], int8=True) as model:
        turns = [{"role": "user", "content": REQUEST}]
        print(*model.generate(turns, n=8, schema=SCHEMA, temperature=0.4, seed=1).texts, sep="\n")


if __name__ == "__main__":
    main()

import json

from nirmill_agent.schemas import FOLDER, SHAPES, schema_of

for name in SHAPES:
    (FOLDER / f"{name}.json").write_text(json.dumps(schema_of(name), indent=2) + "\n")

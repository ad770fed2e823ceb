import json

from stage import ANSWERS, RESPONSE, SECRET_KEY, converted

from fheformer import commands

report = commands.decrypt(converted() / "client", RESPONSE, key=SECRET_KEY)
ANSWERS.write_text(json.dumps([result["logits"] for result in report["results"]]))

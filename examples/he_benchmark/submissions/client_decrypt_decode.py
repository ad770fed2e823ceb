import json

from stage import ANSWERS, REQUEST, RESPONSE, SECRET_KEY, converted

from fheformer import commands

report = commands.decrypt(converted() / "client", RESPONSE, key=SECRET_KEY, request=REQUEST)
ANSWERS.write_text(json.dumps([result["logits"] for result in report["results"]]))

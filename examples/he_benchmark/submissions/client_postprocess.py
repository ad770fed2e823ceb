import json

from stage import ANSWERS, PREDICTIONS

# An input that was out of range gets no class, and so counts as wrong.
labels = [one.index(max(one)) if one else -1 for one in json.loads(ANSWERS.read_text())]
PREDICTIONS.write_text("".join(f"{label}\n" for label in labels))

import shutil

from stage import INPUT, PAIRS

PAIRS.parent.mkdir(parents=True, exist_ok=True)
shutil.copyfile(INPUT, PAIRS)  # JSON Lines already; `encrypt` tokenises and embeds

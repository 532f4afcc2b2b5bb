from . import CHECKOUT, PARTS, updated

for name in PARTS:
    (CHECKOUT / name).write_text(updated(name))

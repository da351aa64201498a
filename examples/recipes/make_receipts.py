"""Draws the receipts of receipts.cpu.yaml: python examples/recipes/make_receipts.py"""

import csv
import json
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

PLACES = ("Harbour", "Corner", "Garden", "Station", "Market", "River", "Hill", "Bridge", "Park")
TRADES = ("Bakery", "Grocer", "Cafe", "Deli", "Kiosk", "Pantry", "Store")
GOODS = ("Bread", "Milk", "Coffee", "Apples", "Cheese", "Tea", "Rice", "Soap", "Eggs", "Juice")
QUESTION = "Give the shop, date and total as JSON."


def draw_receipt(file: Path, seed: int) -> dict[str, str]:
    """Returns what it says."""
    chance = random.Random(seed)
    prices = {name: chance.randrange(80, 2500) for name in chance.sample(GOODS, 2 + seed % 3)}
    total = sum(prices.values())
    facts = {
        "shop": f"{chance.choice(PLACES)} {chance.choice(TRADES)}",
        "date": f"2026-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
        "total": f"{total / 100:.2f}",
    }
    amounts = prices | {"TOTAL": total, "Cash": (cash := total // 1000 * 1000 + 1000)}
    lines = [(facts["shop"], ""), (facts["date"], f"No. {chance.randrange(1000, 9999)}"), ("", "")]
    for name, cents in (amounts | {"Change": cash - total}).items():
        lines.append((name, f"{cents / 100:.2f}"))

    paper = Image.new("L", (440, 100 + 40 * len(lines)), chance.randrange(230, 256))
    pen, font = ImageDraw.Draw(paper), ImageFont.load_default(28)
    for number, (left, right) in enumerate(lines):
        pen.text((40, 50 + 40 * number), left, 20, font)
        pen.text((400, 50 + 40 * number), right, 20, font, "ra")
    tilt = chance.uniform(-2, 2)
    paper.rotate(tilt, Image.Resampling.BICUBIC, fillcolor=150).save(file, quality=80)
    return facts


def make_receipts(folder: Path, count: int) -> Path:
    """Returns the table, which names a file in each row."""
    (folder / "scans").mkdir(parents=True, exist_ok=True)
    rows = [("Scan", "Question", "Answer")]
    for number in range(count):
        facts = draw_receipt(folder / (name := f"scans/{number:04}.jpg"), number)
        rows.append((name, QUESTION, json.dumps(facts)))
    with (table := folder / "rows.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return table


if __name__ == "__main__":
    print(make_receipts(Path(__file__).parent / "data/receipts", 76))

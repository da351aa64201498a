"""Rows that name image files, and what plain transformers answers to each."""

import PIL.Image
import PIL.ImageOps

from support.vision import file_of, picture


def questions(folder):
    """With no, one and two images. One is a photo that lies on its side, and one is asked twice."""
    folder.mkdir(exist_ok=True)
    (exif := PIL.Image.Exif())[0x0112] = 6
    (folder / "a.png").write_bytes(file_of(picture(0, (200, 120))))
    (folder / "b.png").write_bytes(file_of(picture(1, (200, 120))))
    (folder / "side.png").write_bytes(file_of(picture(2, (90, 40)), exif=exif))
    shown = [["a.png"], ["b.png"], [], ["side.png", "b.png"], ["a.png"]]
    return [{"prompt": f"Add {n // 4} to it", "images": each} for n, each in enumerate(shown)]


def plain_answer(model, processor, folder, row, limit=6, **how):
    shown = [PIL.ImageOps.exif_transpose(PIL.Image.open(folder / n)) for n in row["images"]]
    parts = [{"type": "image", "image": each} for each in shown]
    given = processor.apply_chat_template(
        [{"role": "user", "content": [*parts, {"type": "text", "text": row["prompt"]}]}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    found = model.generate(**given, max_new_tokens=limit, do_sample=False, **how)
    return processor.decode(found[0, given["input_ids"].shape[1] :], skip_special_tokens=True)


def colours(folder, numbers):
    """One question, whose answer only the image gives."""
    folder.mkdir(exist_ok=True)
    for n in numbers:
        colour = (255 - n, 0, 0) if n % 2 else (0, 0, 255 - n)
        PIL.Image.new("RGB", (80, 80), colour).save(folder / f"{n}.png")
    return [
        {"prompt": "Is it so?", "completion": ("no", "yes")[n % 2], "image": f"{n}.png"}
        for n in numbers
    ]

"""Time the labelling page in Chromium: `python -m benchmarks.labelling`.

It runs the real command. The images are small generated JPEG files, and their embeddings are
generated too, so nothing is extracted. A time runs from the key press until every image of the new
screen has been decoded. The memory is that of the server's process, from Linux's /proc.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import numpy as np
from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright

from benchmarks.measure import (
    create_scratch_directory,
    describe_machine,
    print_header,
    print_row,
)
from benchmarks.search import FILES_PER_DIRECTORY, write_generated_index
from scenelab.parallel import track_progress

STARTUP_TIMEOUT_MS = 3_600_000  # It includes the first search for near-duplicates.
# Sets `screenTime` to a promise of the milliseconds from the next key press to the next screen.
TIMER_SCRIPT = """() => {
  window.screenTime = new Promise((resolve) => addEventListener("keydown", (event) => {
    const board = document.querySelector("#board");
    new MutationObserver(async (_, observer) => {
      observer.disconnect();
      await Promise.all([...board.querySelectorAll("img")].map((image) => image.decode()));
      resolve(performance.now() - event.timeStamp);
    }).observe(board, { childList: true });
  }, { once: true, capture: true }));
}"""


def draw_images(root: Path, image_count: int, width: int) -> None:
    """Write JPEG files of smooth noise, no two of which are near-duplicates."""
    rng = np.random.default_rng(0)
    for number in track_progress(range(image_count), image_count, "Drawing"):
        directory_number, file_number = divmod(number, FILES_PER_DIRECTORY)
        path = root / f"{directory_number:04}/{file_number:04}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(rng.integers(0, 256, (9, 12, 3), np.uint8))
        image.resize((width, 3 * width // 4), Image.Resampling.BILINEAR).save(path)


def read_peak_bytes(process_id: int) -> int:
    """Return a process's peak resident memory. Unlike `ru_maxrss`, it omits its parent's."""
    status = Path(f"/proc/{process_id}/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", status)[0])


def time_enter_key(page: Page) -> float:
    """Press Enter, and return the seconds until the next screen is complete."""
    page.evaluate(TIMER_SCRIPT)
    page.keyboard.press("Enter")
    return page.evaluate("screenTime") / 1000


def measure_page(page: Page, options: argparse.Namespace) -> None:
    """Print the times of confirming a screen and of searching."""
    expect(page.locator(".chip").first).to_be_visible(timeout=STARTUP_TIMEOUT_MS)
    expect(page.locator("#extraction progress")).to_have_count(0, timeout=STARTUP_TIMEOUT_MS)
    screen_times, search_times = [], []
    for _ in range(options.screens):
        for index in range(page.locator(".random .tile").count()):
            page.keyboard.press(str(index % min(9, options.classes) + 1))
        page.wait_for_timeout(1000)  # A person takes longer than this to check a screen.
        screen_times.append(time_enter_key(page))
    for _ in range(options.screens):
        page.get_by_role("searchbox").fill(f"a lake {uuid4()}")
        search_times.append(time_enter_key(page))
    for title, times in (("Confirm to the next screen", screen_times), ("Search", search_times)):
        print_row(title, f"{statistics.median(times):.2f} s", f"{max(times):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--width", type=int, default=320, help="of each image, in pixels")
    parser.add_argument("--classes", type=int, default=10)
    parser.add_argument("--screens", type=int, default=10)
    options = parser.parse_args()
    print(describe_machine())
    with create_scratch_directory() as directory, sync_playwright() as playwright:
        root = directory / "images"
        draw_images(root, options.images, options.width)
        write_generated_index(root, options.classes)
        command = [sys.executable, "-m", "scenelab", "label", str(root), "--port", "0"]
        command += [f"--class=class {number}" for number in range(options.classes)]
        server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            assert server.stdout is not None
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(server.stdout.readline().split()[-1])
            print_header(f"{options.images:,} images", "Median", "Maximum")
            measure_page(page, options)
            print_row("Server's memory", "", f"{read_peak_bytes(server.pid) / 1e9:.2f} GB")
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    main()

"""usage: page_checks.py CHECK PAGE

Uses a page as a reader would. Each check is a function here, and tests/html.rs makes its page.
"""

import sys

from browser import chromium, errors, load, painted
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

# Source that is cut off with no way to scroll to it, and line numbers that take two lines.
UNREADABLE = """
const isCut = (it) => it.scrollWidth > it.clientWidth + 1 && getComputedStyle(it).overflowX === "hidden";
const isTall = (it) => {
  const range = new Range();
  range.selectNodeContents(it);
  return range.getClientRects().length > 1;
};
const [source, numbers] = ["figure *, #lines *", "pre i"].map((all) => [...document.querySelectorAll(all)]);
return numbers.length ? [...source.filter(isCut), ...numbers.filter(isTall)].map((it) => it.outerHTML) : null;
"""


def find(driver, selector):
    return driver.find_element(By.CSS_SELECTOR, selector)


def texts(driver, selector):
    return [found.text for found in driver.find_elements(By.CSS_SELECTOR, selector)]


def press(driver, *keys):
    ActionChains(driver).send_keys(*keys).perform()
    painted(driver)


def tab_to(driver, selector):
    for _ in range(30):
        press(driver, Keys.TAB)
        if driver.execute_script("return document.activeElement.matches(arguments[0])", selector):
            return
    raise AssertionError(f"Tab never reaches {selector}")


def background(driver):
    return find(driver, "body").value_of_css_property("background-color")


def touch(driver, target, start, end):
    """Drags a finger between two distances from the middle of `target`."""
    driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", target)
    box = driver.execute_script("return arguments[0].getBoundingClientRect()", target)
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    for kind, offsets in ("Start", [start]), ("Move", [(start + end) / 2]), ("Move", [end]), ("End", []):
        points = [{"x": x + offset, "y": y} for offset in offsets]
        driver.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    painted(driver)


def focus_always_shows(driver):
    """At each stop of the Tab key, the picture of the control changes when it loses the focus."""
    seen = []
    while True:
        press(driver, Keys.TAB)
        control = driver.switch_to.active_element
        if control in seen:
            break
        seen.append(control)
        if control.tag_name != "body":
            focused = driver.get_screenshot_as_png()
            driver.execute_script("arguments[0].blur()", control)
            assert driver.get_screenshot_as_png() != focused, control.get_attribute("outerHTML")
            driver.execute_script("arguments[0].focus()", control)
    assert len(seen) > 6


def leak(driver, page):
    assert "leaks 1.0 MiB per epoch" in find(driver, "h1").text
    assert texts(driver, "mark")[0].endswith("outputs.append(predict())")
    assert texts(driver, "mark")[1].endswith("return bytearray(1 << 20)")
    assert "outputs[*]" in find(driver, ".holder").text
    for selector in [".fix", ".holder", "figure + figure mark"]:
        assert find(driver, selector).rect["y"] < 600, f"{selector} is not on the first screen"
    assert "train.py:12" in find(driver, "#chart .u-legend").text
    assert "live heap" in find(driver, "#accounting").text and "2.0 MiB" in find(driver, "#sizes").text

    def first_change():
        return texts(driver, "#lines tbody tr:first-child td")[2]

    assert first_change() == "+6.0 MiB"
    plot = find(driver, "#chart .u-over")
    driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", plot)
    epoch = plot.rect["width"] / 7
    drag = ActionChains(driver).move_to_element_with_offset(plot, int(-1.5 * epoch), 0).click_and_hold()
    drag.move_by_offset(int(epoch), 0).move_by_offset(int(2 * epoch), 0).release().perform()
    assert "from epoch 2 to 5" in find(driver, "#lines-title").text
    assert first_change() == "+3.0 MiB"

    for clear in (lambda: press(driver, Keys.ESCAPE), find(driver, "#whole-range").click, plot.click):
        touch(driver, plot, -1.5 * epoch, 1.5 * epoch)
        assert first_change() == "+3.0 MiB"
        clear()
        assert first_change() == "+6.0 MiB"

    find(driver, "#search").send_keys("PREDICT")
    # Its caller matches by the line that calls it.
    assert [text.split()[2] for text in texts(driver, "#flame .match")] == ["main", "predict"]
    assert find(driver, "#matches").text.startswith("6.0 MiB, 100%")
    assert "retains 100%" in find(driver, ".path").text and len(texts(driver, ".path li")) >= 3

    load(driver, page)
    focus_always_shows(driver)
    load(driver, page)
    tab_to(driver, "#from")
    press(driver, Keys.DOWN, Keys.DOWN)
    assert first_change() == "+4.0 MiB"
    assert abs(find(driver, "#chart .u-select").rect["width"] - 4 * epoch) < 2
    tab_to(driver, "#flame button")
    press(driver, Keys.DOWN, Keys.DOWN, Keys.DOWN, Keys.ENTER)
    assert driver.switch_to.active_element.text.startswith("4.0 MiB predict")
    press(driver, Keys.ESCAPE)
    assert driver.switch_to.active_element.text.endswith("all")

    light = background(driver)
    load(driver, page, "dark")
    assert background(driver) != light
    tab_to(driver, "#theme")
    press(driver, Keys.ENTER)
    assert background(driver) == light
    load(driver, page, "dark")
    assert background(driver) == light

    load(driver, page, width=420)
    assert driver.execute_script("return document.documentElement.scrollWidth") <= 420


def hostile(driver, _page):
    assert "</script><img src=x onerror=document.title='ran'>" in find(driver, "#flame").text
    assert '@someone <img> "</s"' in find(driver, "#lines").text
    assert not driver.find_elements(By.TAG_NAME, "img")
    assert driver.title.startswith("memcreep")


def fixed(driver, _page):
    assert "leak is gone" in find(driver, "h1").text and "outputs[*]" in find(driver, "#fates").text
    assert texts(driver, "#lines tbody tr:first-child td")[2] == "-7.0 MiB"
    assert any(text.startswith("7.0 MiB predict") for text in texts(driver, "#flame .user"))


def clean(driver, _page):
    assert "only at the markers" in find(driver, "#measured").text
    assert not find(driver, "#flame").is_displayed() and "within the noise" in find(driver, "#flame-sum").text
    find(driver, "#flame-anyway").click()
    assert find(driver, "#flame-controls").is_displayed()


def choose(driver, selector, index):
    Select(find(driver, selector)).select_by_index(index)
    painted(driver)


def mebibytes(text):
    number, unit = text.split()
    return float(number) * 1024 ** (["B", "KiB", "MiB", "GiB"].index(unit) - 2)


def peaks(driver, _page):
    *rows, whole = map(mebibytes, texts(driver, "#peaks > :last-child tbody .number"))
    assert abs(sum(rows) - whole) < len(rows) / 2 and rows[-1] < whole / 20, rows


def several(driver, _page):
    assert "leaks 2.0 MiB" in find(driver, "h1").text and "leaks 1.0 MiB" in find(driver, "#answer h2").text
    assert texts(driver, ".holder")[1] == "second[*]"
    assert [text.split()[0] for text in texts(driver, "#answer figure:last-child figcaption")].count("Called") == 2
    assert [text.split(maxsplit=1)[1] for text in texts(driver, ".edit ins")] == ["errors.append(str(error))"]

    find(driver, "#search").send_keys("SELDOM")
    assert "under 1%" in find(driver, "#matches").text and not texts(driver, "#flame .match")
    find(driver, "#narrow button").click()
    assert "seldom" in texts(driver, "#flame .match")[0]
    find(driver, "#search").clear()
    find(driver, "#search").send_keys("bytearray(size)")
    assert "passes through a match" in find(driver, "#matches").text


def inconclusive(driver, _page):
    assert find(driver, ".unsure h1").text == "Inconclusive." and "a trend needs 5" in find(driver, ".summary").text


def fragmentation(driver, page):
    assert "Out of memory at" in find(driver, "#overview").get_attribute("aria-label")
    assert texts(driver, "#overview .u-label") == ["live", "reserved"]
    readings = driver.execute_script("return overview.plot.data")
    failed = readings[0].index(driver.execute_script("return view.process.overview.failure[1]"))
    assert readings[2][failed] > 1.5 * readings[1][failed]
    assert "in one piece" in find(driver, ".segment").text


def workers(driver, page):
    assert "leaks 2.0 MiB per epoch" in find(driver, "h1").text
    assert find(driver, "#process option:checked").text.endswith("with its 2 workers")
    assert "+2.0 MiB" in texts(driver, "#lines tbody tr:first-child td")
    assert [text.endswith(", leaks") for text in texts(driver, "#process option")] == [False, True, True, False]
    choose(driver, "#process", 0)
    assert texts(driver, "#phases li") and not texts(driver, "#phases .leaks")
    choose(driver, "#process", 1)
    assert texts(driver, "#phases .leaks")

    # A page with such a listener is loaded afresh on the way back, as any may be.
    driver.execute_script("addEventListener('unload', () => {})")
    find(driver, "#fold").click()
    driver.get("about:blank")
    driver.back()
    painted(driver)
    assert find(driver, "#process option:checked").text == driver.execute_script("return view.process.label")
    assert find(driver, "#fold").is_selected()
    for width in 1280, 420:
        load(driver, page, width=width)
        assert driver.execute_script("return document.documentElement.scrollWidth") <= width
        assert driver.execute_script(UNREADABLE) == []
        assert "very end" in find(driver, "mark").text


def shrinking(driver, page):
    assert "+8.0 MiB" in find(driver, "#lines-title").text and texts(driver, "#flame button")[0] == "16 MiB all"
    assert "grew by 16 MiB. Others shrank by 8.0 MiB" in find(driver, "#flame-sum").text
    told = find(driver, "#overview").get_attribute("aria-label")
    assert "leaks;" in told and "Peak: 10" in told, told
    assert "shrinking.py:5" in find(driver, "#peaks").text
    load(driver, page, width=420)
    assert any(text.startswith("shrinking.py:") and text.endswith(", leaks") for text in texts(driver, "#phases li"))


def ranks(driver, _page):
    assert [row.split()[0] for row in texts(driver, "#ranks tbody tr")] == ["0", "1", "2"]
    assert texts(driver, "#ranks .leaks") == ["+1.0 MiB", "+2.0 MiB"]
    assert "+12 MiB" in find(driver, "#lines-title").text
    assert len(texts(driver, "#flame .library")) == 2
    find(driver, "#flame .library ~ .library").click()
    assert 2 < len(texts(driver, "#flame .library")) <= 13
    find(driver, "#fold").click()
    assert len(texts(driver, "#flame .library")) == 13
    find(driver, "#process").send_keys(Keys.UP)
    assert "+6.0 MiB" in find(driver, "#lines-title").text


def crowded(driver, _page):
    assert "+64 MiB" in find(driver, "#lines-title").text
    assert "(smaller sites)" in find(driver, "#lines").text


def failure(driver, _page):
    assert "ran out of memory" in find(driver, "h1").text
    assert find(driver, ".fix").rect["y"] < 600
    assert find(driver, "#limit").is_selected()
    assert "out of memory" in find(driver, "#chart").get_attribute("aria-label")


with chromium() as browser:
    load(browser, sys.argv[2])
    globals()[sys.argv[1]](browser, sys.argv[2])
    problems = errors(browser)
    assert not problems, problems

import base64
import html
import json
import re
import shutil
import subprocess
import sys

import matplotlib
import pytest
from report.runs import make_awkward_run, make_run, save

from mmssl.cli.main import main
from mmssl.report.page import write_report


def render(folder, summary=None):
    if summary:
        save(folder, summary)
    write_report(folder)
    return (folder / "report.html").read_text("utf-8")


def markup(page, name):
    return page.partition(f'<section id="{name}">')[2].partition("</section>")[0]


def text(page, name):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup(page, name))).split())


def charts(page):
    return [base64.b64decode(svg).decode() for svg in re.findall(r'svg\+xml;base64,([^"]*)', page)]


def unfinished(summary, done):
    stages = summary["stages"][:done]
    best = {"stage": stages[-1]["name"], "scores": stages[-1]["scores"]} if stages else None
    return summary | {"finished": False, "final": None, "stages": stages, "best": best}


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    make_run(folder)
    return render(folder)


def test_the_questions_come_in_order(page):
    assert re.findall('<section id="(.*?)"', page) == ["result", "where", "use", "labels", "gallery", "review", "cost"]


def test_the_result_names_the_images_behind_each_score(page):
    result = text(page, "result")
    assert "+6.0 points against the equal-steps baseline's 42.0 (95% interval +3.5 to +8.2)" in result
    assert "Score by stage, on the hold-out" in result
    assert "Final score, on the test set best.pth 48.0 round_2 Baseline 42.0 baseline/round_2" in result
    assert "round_1 44.0 22.0 54.0 hold-out" in result
    assert "longer training" not in result
    stages, gain = charts(page)
    assert all(f">{label}<" in stages for label in ("equal-steps baseline", "round 2", "best.pth"))
    assert ">difference in mAP points<" in gain


def test_scores_by_class_and_tag(page):
    where = text(page, "where")
    assert "on the test set" in where
    assert "car 0.5 42.0 48.0 +6.0 bus 0.5 21.0 24.0 +3.0" in where
    assert "day 400 43.0 50.0 +7.0 night 50 32.0 30.0 -2.0" in where


def test_labels_by_round_and_class(page):
    labels = text(page, "labels")
    assert "Round 2 Kept 1,500 of 5,000 pool images, with 4,004 boxes." in labels
    card = "Images 1,001 0.80 Kept boxes 2,002 0.50 Uncertain 303 0.20 Dropped 40,004 Estimated precision 87%"
    assert labels.count(card) == 4
    assert re.findall(r'class="(t.)" d="M([\d.]+)', page)[:3] == [("tu", "20.0"), ("tk", "50.0"), ("ti", "80.0")]


def test_the_gallery_shows_median_and_weakest_labels(page):
    typical = "Typical 0.60 10.jpg 0.59 9.jpg 0.61 11.jpg 0.58 8.jpg"
    weakest = "Just over the threshold 0.50 0.jpg 0.51 1.jpg 0.52 2.jpg 0.53 3.jpg"
    assert text(page, "gallery").count(f"car {typical} {weakest} bus {typical} {weakest}") == 2
    assert markup(page, "gallery").count('<path class="uncertain dashed" d="M80 40h50v40h-50z"/>') == 16


def test_the_latest_review_queue_keeps_its_order_and_names(page):
    review = text(page, "review")
    assert "round_2/review_queue.json holds 21 images" in review
    assert re.findall(r"\d+\. clips/(\d+)\.jpg car ×2, bus ×1", review) == [str(n) for n in range(20, 8, -1)]


def test_costs(page):
    cost = text(page, "cost")
    assert "took 2 h 19 min in all" in cost
    assert "round_1 1,200 1 h 6 min 10 min 10 s" in cost
    assert "round_1 12,000 18,000 (60%) 98%" in cost


@pytest.mark.parametrize(
    ("done", "section", "expected"),
    [
        (0, "where", "No stage has finished yet."),
        (1, "where", "Class IoU best.pth car 0.5 40.0"),
        (2, "gallery", "No round has finished yet."),
        (3, "where", "(round_1, the best so far) against teacher_2, on the hold-out"),
        (3, "result", "no baseline, so part of any gain may come from longer training"),
    ],
)
def test_an_unfinished_run(tmp_path, done, section, expected):
    page = render(tmp_path, unfinished(make_run(tmp_path, baseline=False, images=2), done))
    assert f"{done} of 4 stages are done" in text(page, "result")
    assert expected in text(page, section)


def test_without_baseline_test_set_or_common_hold_out(tmp_path):
    summary = make_run(tmp_path, rounds=1, baseline=False, images=2)
    summary["data"].update(holdout=None, test=None)
    summary["final"].update(images="hold-out", used_for_selection=True, trained_on_scored_images=True)
    summary["stages"][2].update(scored_on="fold 1", trained_on_scored_images=True)
    result = text(render(tmp_path, summary), "result")
    for expected in (
        "longer training",
        "on each stage's own fold",
        "fold 1 (seen in training)",
        "this score is too high",
    ):
        assert expected in result


def test_a_better_baseline_is_pointed_out(tmp_path, page):
    summary = make_run(tmp_path, rounds=1, images=1)
    summary["best"] = {key: summary["final"]["reference"][key] for key in ("stage", "scores")}
    assert "so best.pth is baseline/round_1" in text(render(tmp_path, summary), "result")
    summary["final"]["gain"] = {"gain": -0.05, "low": -0.07, "high": -0.02}
    assert "Its weights are in baseline/best.pth" in text(render(tmp_path, summary), "result")
    assert "baseline/best.pth" not in page


def test_teachers_alone_are_compared_with_nothing(tmp_path):
    make_run(tmp_path, classes=["car"], rounds=0, images=1)
    page = render(tmp_path)
    assert len(charts(page)) == 1
    assert "Difference" not in text(page, "result")
    assert "day 400 50.0 night 50 30.0" in text(page, "where")
    assert "This run has no rounds" in text(page, "review")


def test_classes_without_labels_or_ap_and_with_withheld_boxes(tmp_path):
    summary = make_run(tmp_path, rounds=1, images=2)
    del summary["final"]["scores"]["classes"]["bus"]
    car, bus = summary["stages"][2]["labels"]["classes"].values()
    car.update(precision=0.91, recall=None)
    bus.update(dict.fromkeys(["image_threshold", "box_threshold", "uncertain_threshold", "estimated_precision"]))
    bus.update(images=0, boxes=0, histogram=[0] * 50, no_labels="it has no labelled box")
    page = render(tmp_path, summary)
    assert "for lack of a true box in these images: bus." in text(page, "where")
    assert "True precision, recall 91%, –" in text(page, "labels")
    assert "Kept boxes 0 – Uncertain 303 – Dropped 40,004 No labels: it has no labelled box." in text(page, "labels")
    assert "bus" not in text(page, "gallery")


def test_confidences_and_confusions(page, tmp_path):
    use = text(page, "use")
    assert "car 0.40 80% 60% 10 bus 0.40 80% 60% 10" in use
    assert "True class car bus Missed car 6 1 3 bus 1 6 3 No object 2 2 ·" in use

    summary = make_run(tmp_path, [f"c{n}" for n in range(23)], rounds=0)
    assert re.search(r"All others 1( ·){19} 20 9 No object( 2){20} 6 ·", text(render(tmp_path), "use"))
    del summary["best"]["operating"]
    (tmp_path / "summary.json").write_text(json.dumps(dict(format_version=4, **summary)))
    assert "measured no confidences" in text(render(tmp_path), "use")


def test_users_text_stays_text(tmp_path):
    names = ["<script>a()</script>", "$x_$ & \"'>", "{{ 7*7 }}", "自転車"]
    make_awkward_run(tmp_path, names)
    page = render(tmp_path)
    assert "<script" not in page
    for section in ("result", "where", "use", "labels", "gallery", "review", "cost"):
        assert [name for name in names if name not in text(page, section)] == []


def test_moved_images_and_lost_files_spoil_only_the_pictures(tmp_path):
    make_run(tmp_path, images=4)
    (tmp_path / "images").rename(tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "round_1")
    page = render(tmp_path)
    assert "image/jpeg" not in page
    assert text(page, "gallery").count("The pictures cannot be shown") == 2
    assert "The pictures cannot be shown" in text(page, "review")
    assert "Kept boxes 2,002" in text(page, "labels")
    (tmp_path / "elsewhere").rename(tmp_path / "images")
    assert render(tmp_path).count("image/jpeg") == 2 * 4 + 4


def test_pictures_outlive_their_images_and_the_command_says_when_some_are_missing(tmp_path, capsys):
    make_run(tmp_path, rounds=1, images=4)
    first = render(tmp_path)
    (tmp_path / "images/0.jpg").unlink()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert render(tmp_path) == first
    main(["report", str(tmp_path)])
    assert (tmp_path / "report.html").read_text("utf-8") == first
    (tmp_path / "round_1/inputs/review_pictures.msgpack").unlink()
    main(["report", str(tmp_path)])
    assert "Some pictures cannot be shown" in capsys.readouterr().out
    assert "Some pictures cannot be shown" in (tmp_path / "report.html").read_text("utf-8")


def test_a_round_that_was_redone_gets_new_pictures(tmp_path):
    make_run(tmp_path, rounds=1, images=4)
    render(tmp_path)
    labels = tmp_path / "round_1/inputs/pseudo.json"
    labels.write_text(labels.read_text().replace('"score":0.53', '"score":0.999'))
    assert "1.00 3.jpg" in text(render(tmp_path), "gallery")


def test_the_size_is_bounded(tmp_path):
    classes = [f"class {n} with a name that goes on" for n in range(200)]
    summary = make_run(tmp_path, classes, rounds=20, images=12, noise=True, extra_boxes=30)
    files = [{"file_name": f"{n}.jpg", "reason": "damaged " * 100} for n in range(1000)]
    summary["stages"][2]["labels"].update(unreadable=90_000, unreadable_files=files)
    page = render(tmp_path, summary | {"notes": ["note " * 100] * 2000})
    assert len(page.encode()) < 6_000_000
    assert "Round 19 2 of 200 classes" in text(page, "gallery")
    assert "Round 20 80 of 200 classes" in text(page, "gallery")
    assert "68 more classes" in text(page, "gallery")
    assert "The last 50 classes" in text(page, "where")
    assert "90,000 unreadable files" in text(page, "cost")


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "has no summary.json"), ('{"format_version": 99}', "has format 99"), ("{", "damaged")],
)
def test_the_command_refuses_other_folders(tmp_path, content, message):
    if content:
        (tmp_path / "summary.json").write_text(content)
    with pytest.raises(SystemExit, match=message):
        main(["report", str(tmp_path)])
    assert not (tmp_path / "report.html").exists()


def test_the_page_needs_no_training_stack():
    code = "import sys, mmssl.report.page; print({'torch', 'mmengine', 'matplotlib.pyplot'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

from miniature import names, read

from benchmarks.review_queue import main

ARMS = "queue", "random"


def test_the_queue_and_random_images_are_revealed_to_the_same_model(learnt, capsys):
    run, out = learnt / "run", learnt / "out"
    pool = next(iter(read(run, "run.json")["pool"]))
    options = "--image-dir", pool, "--images", "4", "--seeds", "1", "--share", "0.05"
    main([str(run), str(learnt / "data/pool.json"), "--work-dir", str(out), *options])
    queue, chance = (names(out, f"{arm}_0/inputs/labeled.json") - names(run, "inputs/labeled.json") for arm in ARMS)
    assert queue == {image["file_name"] for image in read(run, "round_1/review_queue.json")["images"][:4]}
    assert len(chance) == 4 and chance != queue
    for arm, row in zip(ARMS, capsys.readouterr().out.splitlines()[-2:]):
        summary = read(out, f"{arm}_0/summary.json")
        assert summary["stages"][0]["steps"] == 3 and f"{100 * summary['final']['scores']['mAP']:.1f}" in row

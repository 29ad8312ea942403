import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from convolt.upscaling.video import frames as frames_module
from tests.clips import PATTERN, TONE, bars_error, ffmpeg, frames, make_bars, packets, probe, rgb, times, video
from tests.support import psnr
from tests.upscaling import networks

pytestmark = pytest.mark.filterwarnings("error")  # which the command would print

COLOUR = "pix_fmt", "color_space", "color_range", "color_primaries", "color_transfer"
SUBTITLES = "1\n00:00:00,100 --> 00:00:00,300\nGrüße\n\n"
CHAPTERS = ";FFMETADATA1\ntitle=A film\n" + "".join(
    f"[CHAPTER]\nTIMEBASE=1/1000\nSTART={start}\nEND={start + 200}\ntitle=Part {start}\n" for start in (0, 200)
)


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(frames_module, "_run", lambda *_: pytest.fail("a frame was computed"))


def names():
    return sorted(path.name for path in Path().iterdir())


def assert_doubled(source, result, decibels=33):
    assert psnr(rgb(result), rgb(source).repeat(2, 1).repeat(2, 2)) > decibels


@pytest.mark.parametrize(("source", "result"), [("mkv", "mkv"), ("mp4", "mp4"), ("mkv", "mp4"), ("mp4", "webm")])
def test_every_frame_keeps_its_time(upscale, source, result):
    timing = "settb=1/1000,setpts=N*40+N*N*7"
    ffmpeg(f"{PATTERN} -vf {timing} -vsync passthrough -enc_time_base 1/1000 in.{source}")
    assert len(set(np.diff(times(f"in.{source}")).round(3))) == 9
    assert upscale(f"in.{source} -o out.{result}") is None
    assert times(f"out.{result}") == times(f"in.{source}")
    assert_doubled(f"in.{source}", f"out.{result}")


@pytest.mark.parametrize(("source", "result"), [("mkv", "mkv"), ("mp4", "mp4"), ("mp4", "mkv"), ("mkv", "mov")])
def test_late_audio_is_copied_and_stays_late(upscale, source, result):
    ffmpeg(f"{PATTERN} -itsoffset 0.2 {TONE} -c:a aac -metadata:s:a language=spa in.{source}")
    assert upscale(f"in.{source} -o out.{result}") is None
    (old_times, old), (new_times, new) = (zip(*packets(n, "a"), strict=True) for n in (f"in.{source}", f"out.{result}"))
    assert new == old and new_times == pytest.approx(old_times, abs=0.0015) and 0.17 < new_times[0] <= 0.2
    assert times(f"out.{result}") == times(f"in.{source}")
    assert probe(f"out.{result}")["streams"][1]["tags"]["language"] == "spa"


def test_audio_that_starts_before_zero_moves_nothing(upscale):
    ffmpeg(f"{PATTERN} {TONE} in.mp4")
    assert packets("in.mp4", "a")[0][0] < 0
    for result in ("out.mp4", "out.mkv"):
        assert upscale(f"in.mp4 -o {result}") is None
        assert times(result) == times("in.mp4") and packets(result, "a") == packets("in.mp4", "a")


@pytest.mark.parametrize(
    ("matrix", "tags", "range", "format"),
    [
        ("bt601", "smpte170m smpte170m smpte170m", "tv", "yuv420p"),
        ("bt709", "bt709 bt709 bt709", "tv", "yuv420p"),
        ("bt709", "bt709 bt709 iec61966-2-1", "pc", "yuvj420p"),
        ("bt2020", "bt2020nc bt2020 arib-std-b67", "tv", "yuv420p10le"),
        ("bt709", "bt709 bt709 bt709", "pc", "yuv444p10le"),
    ],
)
def test_bars_keep_their_colours_and_tags(upscale, matrix, tags, range, format):
    options = "-colorspace {} -color_primaries {} -color_trc {}".format(*tags.split())
    conversion = f"-vf scale=out_color_matrix={matrix}:out_range={range} -pix_fmt {format}"
    make_bars(f"{conversion} {options} -color_range {range} -qp 0 in.mkv")
    assert upscale("in.mkv -o out.mkv --quality 90") is None
    assert video("out.mkv", *COLOUR) == video("in.mkv", *COLOUR) and bars_error(rgb("out.mkv")) <= 3
    # Since the way there and the way back would cancel a wrong matrix, also stop half way.
    assert upscale("in.mkv -o rgb.mkv --codec ffv1 --pixel-format gbrp10") is None
    assert bars_error(rgb("rgb.mkv")) <= 2


@pytest.mark.parametrize("siting", ["left", "center", "topleft"])
def test_chroma_siting_is_kept(upscale, siting):
    ffmpeg(f"{PATTERN} -frames 1 -chroma_sample_location {siting} in.mkv")
    for result in ("out.mp4", "out.y4m"):
        assert upscale(f"in.mkv -o {result}") is None and video(result, "chroma_location") == [siting]


def test_untagged_standard_definition_is_tagged_once_it_is_large(upscale):
    make_bars("-pix_fmt yuv420p -frames 1 -qp 0 in.mkv")
    assert upscale("in.mkv -o small.mkv") is None and upscale("in.mkv -o large.mkv --width 1280 --height 48") is None
    assert video("small.mkv", "color_space") == [None] and video("large.mkv", "color_space") == ["smpte170m"]


def test_the_matrix_can_be_given(upscale):
    make_bars("-vf scale=out_color_matrix=bt709 -pix_fmt yuv420p in.y4m")
    assert upscale("in.y4m -o out.mkv --matrix bt709") is None
    assert video("out.mkv", "color_space") == ["bt709"] and bars_error(rgb("out.mkv")) <= 3


def test_ten_bits_are_all_kept(upscale):
    luma = (64 + np.arange(48 * 64) % 877).astype("<u2").reshape(48, 64)
    data = luma.tobytes() + np.full(48 * 32, 512, "<u2").tobytes()
    ffmpeg("-f rawvideo -pix_fmt yuv420p10le -s 64x48 -i - -c:v ffv1 in.mkv", data)
    assert upscale("in.mkv -o out.mkv --codec ffv1") is None and upscale("in.mkv -o out.mp4") is None
    result = np.frombuffer(ffmpeg("-i out.mkv -f rawvideo -"), "<u2")
    assert np.array_equal(result[: 96 * 128], networks.doubled(luma).ravel()) and set(result[96 * 128 :]) == {512}
    assert video("out.mp4", "codec_name", "codec_tag_string", "pix_fmt") == ["hevc", "hvc1", "yuv420p10le"]


@pytest.mark.parametrize("codec", ["hevc", "h264"])
def test_hdr_levels_are_kept(upscale, codec):
    levels = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50):max-cll=900,300"
    ffmpeg(f"{PATTERN} -frames 2 -pix_fmt yuv420p10le -c:v libx265 -x265-params log-level=none:{levels} in.mkv")
    assert upscale(f"in.mkv -o out.mkv --codec {codec}") is None and upscale("out.mkv -o again.mkv --scale 0.5") is None
    old, new = ([d for d in frames(n)[0]["side_data_list"] if len(d) > 1] for n in ("in.mkv", "again.mkv"))
    assert len(old) == 2 and new == old


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_anamorphic_video_keeps_its_shape_chapters_and_title(upscale, suffix):
    Path("chapters.txt").write_text(CHAPTERS)
    ffmpeg(f"{PATTERN} -i chapters.txt -map_metadata 1 -vf setsar=4/3 in.{suffix}")
    assert upscale(f"in.{suffix}") is None and upscale(f"in.{suffix} -o square.mkv --width 128 --height 72") is None
    shape = "width", "height", "sample_aspect_ratio", "display_aspect_ratio"
    assert video(f"in_upscaled.{suffix}", *shape) == [128, 96, "4:3", "16:9"]
    assert video("square.mkv", *shape) == [128, 72, "1:1", "16:9"]
    for result in map(probe, (f"in_upscaled.{suffix}", "square.mkv")):
        chapters = [(float(c["start_time"]), float(c["end_time"]), c["tags"]["title"]) for c in result["chapters"]]
        assert chapters == [(0, 0.2, "Part 0"), (0.2, 0.4, "Part 200")]
        assert result["format"]["tags"]["title"] == "A film"


def test_the_containers_aspect_ratio_outranks_the_codecs(upscale):
    ffmpeg(f"{PATTERN} square.mkv")
    ffmpeg("-i square.mkv -c copy -aspect 2:1 in.mkv")
    for result in ("out.mp4", "out.webm", "out.y4m"):
        assert upscale(f"in.mkv -o {result}") is None and video(result, "display_aspect_ratio") == ["2:1"]


def test_a_phones_tags_are_kept(upscale):
    ffmpeg(f"{PATTERN} -metadata com.apple.quicktime.make=Pear -movflags use_metadata_tags in.mov")
    assert upscale("in.mov -o out.mov") is None
    assert probe("out.mov")["format"]["tags"]["com.apple.quicktime.make"] == "Pear"


def test_what_an_edit_list_hides_stays_hidden(upscale):
    ffmpeg("-f lavfi -i testsrc2=s=64x48:d=1 -f lavfi -i sine=d=1 whole.mp4")
    ffmpeg("-ss 0.6 -i whole.mp4 -c copy in.mp4")
    assert upscale("in.mp4 -o out.mkv") is None
    assert times("out.mkv") == times("in.mp4") and packets("in.mp4", "a")[0][0] < -0.5 < packets("out.mkv", "a")[0][0]


def test_webm_keeps_its_transparency(upscale):
    ffmpeg(f"{PATTERN} -frames 2 -vf format=yuva420p,geq=lum=99:cb=99:cr=99:a=4*X -lossless 1 in.webm")
    assert upscale("in.webm -o out.webm") is None
    alpha = np.frombuffer(ffmpeg("-c:v libvpx-vp9 -i out.webm -pix_fmt rgba -f rawvideo -"), "u1")[3::4]
    assert np.abs(alpha.reshape(-1, 128) - 4 * (np.arange(128) // 2)).mean() < 2


def test_rotation_is_kept_and_a_width_is_the_one_shown(upscale):
    ffmpeg(f"{PATTERN} flat.mp4")
    ffmpeg("-i flat.mp4 -c copy -metadata:s:v rotate=90 in.mp4")
    assert upscale("in.mp4 -o out.mp4 --width 96") is None
    (old,) = video("in.mp4", "side_data_list")
    assert abs(old[0]["rotation"]) == 90 and video("out.mp4", "side_data_list") == [old]
    assert_doubled("in.mp4", "out.mp4")
    assert "shown turned" in upscale("in.mp4 -o out.y4m")


def test_subtitles_fonts_covers_and_their_order_are_kept(upscale):
    Path("in.srt").write_text(SUBTITLES, "utf-8")
    Path("font.ttf").write_bytes(b"not much of a font")
    ffmpeg(f"{PATTERN} -frames 1 cover.jpg")
    maps = "-map 1 -map 0 -map 2 -map 2 -c:a flac -c:s:0 srt -c:s:1 ass -disposition:s:1 forced"
    attached = (
        "-attach font.ttf -metadata:s:t:0 mimetype=font/ttf -attach cover.jpg -metadata:s:t:1 mimetype=image/jpeg"
    )
    ffmpeg(f"{PATTERN} {TONE} -i in.srt {maps} -metadata:s:s:1 title=Signs {attached} in.mkv")
    assert upscale("in.mkv -o out.mkv") is None

    def summary(name):
        keys = "title", "filename", "mimetype"
        return [(s.get("codec_name"), s["disposition"], *map(s["tags"].get, keys)) for s in probe(name)["streams"]]

    assert summary("out.mkv") == summary("in.mkv") and len(summary("in.mkv")) == 6
    assert ffmpeg("-i out.mkv -map s:0 -f srt -").decode() == SUBTITLES
    assert ffmpeg("-i out.mkv -map s:1 -c copy -f ass -") == ffmpeg("-i in.mkv -map s:1 -c copy -f ass -")
    assert ffmpeg("-i out.mkv -map v:1 -c copy -f image2pipe -") == Path("cover.jpg").read_bytes()
    ffmpeg("-dump_attachment:t:0 kept.ttf -i out.mkv -f null -")
    assert Path("kept.ttf").read_bytes() == b"not much of a font"


def test_mp4_keeps_its_subtitles_cover_and_timecode(upscale):
    Path("in.srt").write_text(SUBTITLES, "utf-8")
    ffmpeg(f"{PATTERN} -frames 1 cover.jpg")
    streams = "-map 0 -map 1 -map 2 -c:s mov_text -c:v:1 copy -disposition:v:1 attached_pic -timecode 01:02:03:04"
    ffmpeg(f"{PATTERN} -i in.srt -i cover.jpg {streams} in.mp4")
    assert upscale("in.mp4 -o out.mp4") is None
    old, new = ({s["codec_tag_string"] for s in probe(name)["streams"]} for name in ("in.mp4", "out.mp4"))
    assert new == old and video("out.mp4", "tags")[0]["timecode"] == "01:02:03:04"
    assert ffmpeg("-i out.mp4 -f srt -") == ffmpeg("-i in.mp4 -f srt -")
    assert ffmpeg("-i out.mp4 -map v:1 -c copy -f image2pipe -") == Path("cover.jpg").read_bytes()


def test_odd_sizes(upscale):
    ffmpeg(f"{PATTERN} -vf scale=37:23,setsar=1 -c:v ffv1 in.mkv")
    assert upscale("in.mkv -o out.mp4") is None
    assert_doubled("in.mkv", "out.mp4")
    for line, sides in {"--scale 3": [112, 70], "--scale 3 --codec ffv1": [111, 69], "--height 40": [64, 40]}.items():
        assert upscale(f"in.mkv -o out.mkv --overwrite {line}") is None
        *found, shape = video("out.mkv", "width", "height", "display_aspect_ratio")
        assert found == sides and abs(Fraction(shape.replace(":", "/")) - Fraction(37, 23)) < 0.5 / sides[1]
    assert "choose 42" in upscale("in.mkv -o odd.mkv --height 41")


@pytest.mark.parametrize(
    ("making", "source", "result", "format"),
    [
        ("-c:v mpeg4 -bf 2 -q 2", "in.avi", "in_upscaled.mkv", "yuv420p"),
        ("-c:v mpeg2video -q 2", "in.ts", "in_upscaled.mkv", "yuv420p"),
        ("", "in.h264", "in_upscaled.mkv", "yuv420p"),
        ("-c:v rawvideo -pix_fmt yuyv422", "in.nut", "in_upscaled.mkv", "yuv422p"),
        ("-c:v rawvideo -pix_fmt bgr24", "in.avi", "in_upscaled.mkv", "yuv444p"),
        ("-c:v ffv1 -pix_fmt yuv411p", "in.mkv", "in_upscaled.mkv", "yuv422p"),
        ("-c:v ffv1 -pix_fmt gray16le", "in.mkv", "in_upscaled.mkv", "gray16le"),
    ],
)
def test_other_containers_and_pixels(upscale, making, source, result, format):
    ffmpeg(f"{PATTERN} {making} {source}")
    assert upscale(source) is None
    assert video(result, "pix_fmt") == [format] and np.diff(times(result)) == pytest.approx([0.04] * 9)
    assert_doubled(source, result)


def test_transparency_is_kept_or_refused(upscale):
    ffmpeg(f"{PATTERN} -frames 1 -vf format=rgba,geq=r=200:g=90:b=40:a=4*X -c:v qtrle in.mov")
    assert upscale("in.mov -o out.mov") is None
    alpha = np.frombuffer(ffmpeg("-i out.mov -pix_fmt rgba -f rawvideo -"), "u1")[3::4].reshape(96, 128)
    assert networks.difference(alpha[40], 4 * (np.arange(128) // 2)) <= 1
    assert (
        "--pixel-format" in upscale("in.mov -o out.mp4") and upscale("in.mov -o out.mp4 --pixel-format yuv420p") is None
    )
    assert networks.difference(rgb("out.mp4")[0, 40, 60], np.array([200, 90, 40])) <= 3


def test_interlaced_frames_are_made_whole(upscale):
    waves = "-f lavfi -i color=s=64x48:r=50:d=0.4,geq=lum=128+90*sin(X/3-N):cb=128:cr=128"
    ffmpeg(f"{waves} -vf interlace=lowpass=0 -flags +ildct -c:v mpeg2video -q 1 in.mkv")
    assert upscale("in.mkv -o out.mkv") is None
    old, new = (np.abs(np.diff(rgb(name)[1:-1].astype(int), axis=1)).mean() for name in ("in.mkv", "out.mkv"))
    assert new < old / 10 and times("out.mkv") == times("in.mkv")


def test_a_clock_that_starts_again_is_joined_up(upscale):
    Path("in.ts").write_bytes(2 * ffmpeg(f"{PATTERN} {TONE} -f mpegts -"))
    assert upscale("in.ts -o out.mp4") is None
    assert np.diff(times("out.mp4")) == pytest.approx([0.04] * 19, abs=0.03)
    sound = [time for time, _ in packets("out.mp4", "a")]
    assert sound[len(sound) // 2] - times("out.mp4")[10] == pytest.approx(sound[0] - times("out.mp4")[0], abs=0.002)


@pytest.mark.parametrize(("name", "options"), [("in.ts", "-c:v libx264"), ("in.vob", "-c:v mpeg2video -bf 2")])
def test_a_broadcasts_clock_starts_at_zero(upscale, name, options):
    ffmpeg(f"{PATTERN} -itsoffset 0.2 {TONE} {options} -output_ts_offset 50000 {name}")
    assert upscale(f"{name} -o out.mkv") is None
    assert times("out.mkv") == pytest.approx(np.arange(10) / 25) and float(probe("out.mkv")["format"]["duration"]) < 1
    lag = packets(name, "a")[0][0] - float(video(name, "start_time")[0])
    assert packets("out.mkv", "a")[0][0] == pytest.approx(lag, abs=0.002)


def test_a_recording_that_states_no_rate_gets_its_usual_one(upscale):
    timing = "-vf settb=1/1000,setpts=N*40+8*sin(N*N) -vsync passthrough -enc_time_base 1/1000"
    data = ffmpeg(f"-f lavfi -i testsrc2=s=64x48:d=2 {timing} -c:v libvpx -f webm -")
    default_duration, void = bytes.fromhex("23e3838402625a00"), bytes.fromhex("ec86000000000000")
    Path("in.webm").write_bytes(data.replace(default_duration, void))
    assert video("in.webm", "r_frame_rate") == ["1000/1"]
    assert upscale("in.webm -o out.y4m") is None and 48 <= len(times("out.y4m")) <= 52
    assert upscale("in.webm -o out.mp4") is None and times("out.mp4") == times("in.webm")
    assert float(video("out.mp4", "duration")[0]) == pytest.approx(2, abs=0.015)


def test_frames_that_theora_holds_keep_their_times(upscale):
    ffmpeg("-f lavfi -i testsrc2=s=64x48:r=5:d=1 -r 25 -c:v libtheora in.ogv")
    assert upscale("in.ogv -o out.mkv") is None
    assert times("out.mkv") == times("in.ogv") and len(times("in.ogv")) < 25


def test_a_stream_that_no_container_holds_has_a_way_to_be_kept(upscale):
    ffmpeg(f"{PATTERN} {TONE} -c:a wmav2 in.wmv")
    assert "(audio, wmav2); convert that stream with ffmpeg first, or leave it out" in upscale("in.wmv")


def test_the_built_in_model_keeps_colours_and_needs_a_level_to_denoise(convolt_command):
    make_bars("-vf scale=out_color_matrix=bt709 -colorspace bt709 -pix_fmt yuv444p -c:v ffv1 in.mkv")
    assert "needs --noise" in convolt_command("upscale in.mkv --scale 1") and names() == ["in.mkv"]
    assert not convolt_command("upscale in.mkv -o out.mkv --codec ffv1")
    assert video("out.mkv", "width", "color_space") == [128, "bt709"] and bars_error(rgb("out.mkv")) <= 4


def test_the_results_name_may_say_that_it_is_video(upscale):
    ffmpeg(f"{PATTERN} -c:v ffv1 -pix_fmt bgr0 -f matroska clip")
    assert upscale("clip -o out.mkv --codec ffv1") is None
    assert np.array_equal(rgb("out.mkv")[:, ::2, ::2], rgb("clip"))


def test_a_change_of_size_on_the_way_is_evened_out(upscale):
    Path("in.h264").write_bytes(b"".join(ffmpeg(f"{PATTERN} -s {size} -f h264 -") for size in ("64x48", "32x24")))
    assert upscale("in.h264 -o out.mkv") is None
    assert [each["width"] for each in frames("out.mkv")] == [128] * 20


@pytest.mark.parametrize(
    ("codec", "suffix"), [("h264", "mp4"), ("hevc", "mkv"), ("av1", "mp4"), ("vp9", "webm"), ("prores", "mov")]
)
def test_codec_and_quality(upscale, capsys, codec, suffix):
    ffmpeg(f"{PATTERN} -frames 3 -vf noise=alls=10 -c:v ffv1 in.mkv")
    for quality in (10, 90):
        assert upscale(f"in.mkv -o {quality}.{suffix} --codec {codec} --quality {quality}") is None
    assert capsys.readouterr() == ("", "") and video(f"90.{suffix}", "codec_name") == [codec]
    assert 1.5 * Path(f"10.{suffix}").stat().st_size < Path(f"90.{suffix}").stat().st_size
    assert_doubled("in.mkv", f"90.{suffix}")


def test_a_stream_that_does_not_fit_can_be_dropped(upscale):
    Path("in.srt").write_text(SUBTITLES, "utf-8")
    ffmpeg(f"{PATTERN} {TONE} -i in.srt -c:a aac in.mkv")
    assert upscale("in.mkv -o out.mp4 --drop subtitles") is None
    assert [each["codec_type"] for each in probe("out.mp4")["streams"]] == ["video", "audio"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("in.mkv -o out.mp4", "stream 2 (subtitle, ass); write .mkv, or leave it out with --drop subtitles"),
        ("in.mkv -o out.webm", "(audio, aac)"),
        ("in.mkv -o out.y4m", "--drop audio"),
        ("in.mkv -o out.webm --codec h264 --drop audio,subtitles", "choose --codec vp9 or av1"),
        ("in.mkv -o out.mov --codec vp9 --drop subtitles", "QuickTime cannot hold what libvpx-vp9 makes; choose"),
        (
            "in.mkv -o out.mkv --codec av1",
            "av1 cannot hold it as yuv444p; choose a --pixel-format (yuv420p, yuv420p10le)",
        ),
        ("in.mkv -o out.mkv --codec theora", "not known"),
        ("in.mkv -o out.mkv --pixel-format nv12", "planar"),
        ("in.mkv -o out.mkv --drop everything", "--drop takes"),
        ("in.mkv -o out.mkv --max-pixels 5000", "the limit is 5,000"),
        ("in.mkv -o out.png", "must end in one of .mkv"),
        ("in.mkv -o out.mkv --format mp4", "--format mp4"),
        ("in.mkv -o in.mkv --overwrite", "would replace an input"),
        ("in.mkv -o . --overwrite", "would replace an input"),
        ("in.mkv in.srt", "in.srt: it is not a video"),
        ("in.mkv tone.mkv -o out.mkv", "must be a folder"),
        ("in.srt --codec h264", "are for video"),
        ("tone.mkv", "no video stream"),
        ("missing.mkv", "no such file"),
        ("-", "needs -o"),
        pytest.param(f"{'n' * 300}.mkv", "name too long", id="long"),
    ],
)
def test_refusals_come_before_the_work_and_leave_nothing(upscale, no_work, refused_clips, line, message):
    for name, data in refused_clips.items():
        Path(name).write_bytes(data)
    assert message in upscale(line)
    assert {name: Path(name).read_bytes() for name in names()} == refused_clips


@pytest.fixture(scope="module")
def refused_clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refused")
    (folder / "in.srt").write_text(SUBTITLES, "utf-8")
    ffmpeg(f"{PATTERN} {TONE} -i {folder}/in.srt -c:a aac -pix_fmt yuv444p {folder}/in.mkv")
    ffmpeg(f"{TONE} {folder}/tone.mkv")
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("name", "options"),
    [("in.mkv", ""), ("in.mp4", "-movflags faststart"), ("in.y4m", ""), ("in.avi", ""), ("in.flv", "")],
)
def test_a_file_that_is_cut_short_gives_no_result(upscale, name, options):
    ffmpeg(f"-f lavfi -i testsrc2=s=64x48:d=2 {options} {name}")
    Path(name).write_bytes((data := Path(name).read_bytes())[: len(data) * 2 // 3])
    assert "cut short" in upscale(name) and names() == [name]


@pytest.mark.parametrize("format", ["avi", "flv"])
def test_a_file_that_was_written_to_a_pipe_is_not_taken_for_cut_short(upscale, format):
    Path(f"in.{format}").write_bytes(ffmpeg(f"{PATTERN} -f {format} -"))
    assert upscale(f"in.{format} -o out.mkv") is None and len(times("out.mkv")) == 10


def test_a_long_last_frame_is_not_taken_for_a_cut(upscale):
    ffmpeg("-f lavfi -i testsrc2=s=64x48:r=0.5:d=8 in.flv")
    assert upscale("in.flv -o out.mkv") is None and times("out.mkv") == [0, 2, 4, 6]


def test_several_videos_and_results_that_exist(upscale, capsys):
    ffmpeg(f"{PATTERN} file:rtp:a.mkv {PATTERN} b.avi")
    Path("bad.mp4").write_text("text")
    assert upscale("rtp:a.mkv bad.mp4 b.avi -o out --format mp4") == "convolt: 1 of 3 videos failed"
    assert "bad.mp4: it is damaged, cut short or not a video" in capsys.readouterr().err
    assert sorted(path.name for path in Path("out").iterdir()) == ["b.mp4", "rtp:a.mp4"]
    Path("out/b.mp4").write_text("old")
    assert "exists already" in upscale("b.avi -o out/b.mp4") and upscale("b.avi -o out/b.mp4 --skip-existing") is None
    assert Path("out/b.mp4").read_text() == "old"
    assert upscale("b.avi -o out/b.mp4 --overwrite") is None and len(times("out/b.mp4")) == 10


def test_only_y4m_goes_without_pyav(upscale, monkeypatch):
    ffmpeg(f"{PATTERN} in.y4m")
    monkeypatch.setitem(sys.modules, "av", None)
    assert "convolt[video]" in upscale("in.y4m -o out.mkv") and upscale("in.y4m") is None

"""The Wasserstein paper's claims. Every threshold here was set before any result was seen."""

from functools import partial

from vaetext.report.claims.base import Finding, Runs, claim, format_mapping

swae_claim = partial(claim, "swae")
WAES = ("WAE-D λ=3", "WAE-D λ=10", "WAE-S λ=0.01")  # the settings that the slides' conclusions rest on
DIVERSITY = ["entropy", "dist1", "dist2"]


@swae_claim("σ collapses without the auxiliary KL, and not with it.", "05")
def check_sigma_collapses(runs: Runs) -> Finding:
    sigma = {f"λ={weight}": runs.get_mean(f"snli/WAE-S λ={weight}", "median_sigma") for weight in (0, 0.01, 0.1)}
    without_kl, *with_kl = sigma.values()
    return f"median σ at {format_mapping(sigma, 3)}; under 0.1 counts as collapsed", without_kl < 0.1 <= min(with_kl)


@swae_claim("WAEs reconstruct like the DAE, with no annealing.", "05")
def check_wae_reconstruction(runs: Runs) -> Finding:
    bleu = {row: runs.get_mean(f"snli/{row}", "bleu4") for row in ("DAE", *WAES, "VAE")}
    objectives = [record.settings["objective"] for row in WAES for record in runs.get_records(f"snli/{row}")]
    has_schedule = any(objective.get(key) for objective in objectives for key in ("anneal", "ramp", "word_dropout"))
    evidence = f"BLEU-4 of {format_mapping(bleu)}; the test is 90% of the DAE's, with no schedule or word dropout"
    return evidence, not has_schedule and min(bleu[row] for row in WAES) > 0.9 * bleu["DAE"]


@swae_claim("WAEs sample like the VAE.", "05")
def check_wae_samples(runs: Runs) -> Finding:
    """Each WAE has a lower PPL and UniKL than the DAE, and its UniKL is at least halfway to the VAE's."""
    unikl = {row: runs.get_mean(f"snli/{row}", "unikl") for row in ("DAE", *WAES, "VAE")}
    perplexity = {row: runs.get_mean(f"snli_perplexity/{row}", "ppl") for row in unikl}
    unikl_threshold = min(unikl["DAE"], (unikl["DAE"] + unikl["VAE"]) / 2)
    holds = all(unikl[row] < unikl_threshold and perplexity[row] < perplexity["DAE"] for row in WAES)
    return f"UniKL of {format_mapping(unikl, 3)}; PPL of {format_mapping(perplexity)}", holds


@swae_claim("WED-S beats the VED on all five columns.", "06", baselines=["VED"], keys=["bleu2", "bleu4", *DIVERSITY])
@swae_claim("WED-S gives the most diverse replies.", "06", baselines=["DED", "VED", "WED-D"], keys=DIVERSITY)
def check_wed_s_is_best(runs: Runs, baselines: list[str], keys: list[str]) -> Finding:
    comparisons, passed = [], []
    for key in keys:
        score = runs.get_mean("dailydialog/WED-S", key)
        baseline_score, baseline = max((runs.get_mean(f"dailydialog/{row}", key), row) for row in baselines)
        comparisons.append(f"{key} {score:.3f} against {baseline_score:.3f} ({baseline})")
        passed.append(score > baseline_score)
    return "; ".join(comparisons), all(passed)

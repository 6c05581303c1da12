//! The memory map, against a model with one entry for each page.

use crate::lab::{Lab, Place, region};
use fastrand::Rng;
use retake_runtime::regions::{FileView, Region, Regions};
use retake_trace_format::{PAGE, Protection, Range};

const PAGES: usize = 24;
type Model = [Option<Region>; PAGES];

fn span(pages: &std::ops::Range<usize>) -> Range {
    Range::between(pages.start as u64 * PAGE, pages.end as u64 * PAGE)
}

fn random_pages(rng: &mut Rng) -> std::ops::Range<usize> {
    let start = rng.usize(..PAGES);
    start..PAGES.min(start + rng.usize(..8))
}

/// The longest runs of equal pages.
fn runs(model: &Model, pages: std::ops::Range<usize>) -> Vec<(Range, Region)> {
    let mut end = pages.start;
    let run = |run: &[Option<Region>]| {
        end += run.len();
        Some((span(&(end - run.len()..end)), run[0]?))
    };
    model[pages].chunk_by(|left, right| left == right).filter_map(run).collect()
}

fn assert_agrees(regions: &Regions, model: &Model, query: std::ops::Range<usize>) {
    let all = runs(model, 0..PAGES);
    assert_eq!(regions.all().collect::<Vec<_>>(), all);
    let of_file = all.iter().copied().filter(|(_, region)| region.file.is_some());
    assert!(regions.of_file(1).eq(of_file) && regions.of_file(2).next().is_none());
    let is_data = |page: &&Region| page.protection.writable() && !page.grows_down;
    let pages = [model.iter().flatten().count(), model.iter().flatten().filter(is_data).count()];
    assert_eq!([regions.totals().all, regions.totals().data], pages.map(|it| it as u64 * PAGE));
    assert_eq!(regions.within(span(&query)).collect::<Vec<_>>(), runs(model, query.clone()));
    let mapped = model[query.clone()].iter().take_while(|page| page.is_some()).count();
    assert_eq!(regions.mapped_prefix(span(&query)), span(&(query.start..query.start + mapped)));
    for page in 0..PAGES {
        let floor = model[..page].iter().rposition(Option::is_some).map_or(0, |below| below + 1);
        let above = (page..PAGES).find_map(|above| Some((above, model[above]?)));
        let gap = above
            .filter(|(above, stack)| *above > page && stack.grows_down)
            .map(|(above, stack)| (span(&(floor..above)), stack));
        for address in [page as u64 * PAGE, page as u64 * PAGE + PAGE - 1] {
            assert_eq!(
                regions.at(address),
                all.iter().copied().find(|(range, _)| range.contains(address))
            );
            assert_eq!(regions.stack_gap(address), gap);
        }
    }
}

#[test]
fn regions_match_a_model_of_pages() {
    let mut lab = Lab::new(Place::High);
    let engine = &mut lab.engine;
    for seed in 0..100 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut model: Model = [None; PAGES];
        engine.unmap(Range::new(0, u64::MAX));
        for _ in 0..60 {
            let pages = random_pages(&mut rng);
            let protection = rng.choice([1, 3, 5]).unwrap();
            match rng.u8(..6) {
                0..3 => {
                    let file = (rng.u8(..3) == 0).then(|| FileView {
                        identity: 1,
                        origin: rng.u64(..2) * PAGE,
                        stale: false,
                        stored: None,
                    });
                    let new = Region { grows_down: rng.u8(..4) == 0, file, ..region(protection) };
                    engine.map(span(&pages), new);
                    model[pages].fill(Some(new));
                }
                3 => {
                    engine.unmap(span(&pages));
                    model[pages].fill(None);
                }
                4 => {
                    engine.protect(span(&pages), Protection(protection));
                    for page in model[pages].iter_mut().flatten() {
                        page.protection = Protection(protection);
                        page.was_writable |= protection == 3;
                    }
                }
                _ => {
                    let to = rng.usize(..=PAGES - pages.len());
                    engine.relocate(span(&pages), to as u64 * PAGE);
                    let distance = (to as u64 * PAGE).wrapping_sub(span(&pages).start);
                    let mut moved: Vec<_> = model[pages].iter_mut().map(Option::take).collect();
                    for view in moved.iter_mut().flatten().filter_map(|page| page.file.as_mut()) {
                        view.origin = view.origin.wrapping_add(distance);
                    }
                    model[to..to + moved.len()].copy_from_slice(&moved);
                }
            }
            assert_agrees(engine.regions(), &model, random_pages(&mut rng));
        }
    }
}

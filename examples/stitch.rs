//! Reads one plane of a set, and then merges it: `stitch 'testdata/cholla/0.h5.*' 0.h5 density`

use h5stitch::Options;
use h5stitch::open::Slice;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, input, output, name] = &arguments[..] else { return Err("usage: stitch INPUT OUTPUT DATASET".into()) };
    let mut options = Options::default();

    let set = h5stitch::open([input], &options, &())?;
    let plane: Vec<f64> = set.dataset(name)?.read(&[Slice::at(0)], &())?.numbers()?;
    println!("the first plane sums to {:.6}", plane.iter().sum::<f64>());

    options.verify = true;
    let report = h5stitch::merge([input], output, &options, &())?;
    println!("merged {} parts", report.parts);
    Ok(())
}

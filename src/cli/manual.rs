//! What the command says about itself: its version, and the completions and man page that follow from its flags.

use clap::CommandFactory;
use clap_mangen::Man;

use super::args::Arguments;

/// What a bug report needs to know about this build.
pub fn version() -> String {
    let (major, minor, patch) = crate::format::libhdf5_version();
    let origin = if cfg!(feature = "static") { "built in" } else { "from the system" };
    let features = [("cli", true), ("mpi", cfg!(feature = "mpi")), ("static", cfg!(feature = "static"))];
    let features: Vec<_> = features.into_iter().filter_map(|(name, is_on)| is_on.then_some(name)).collect();
    let (ours, features) = (env!("CARGO_PKG_VERSION"), features.join(", "));
    format!("h5stitch {ours}\nlibhdf5 {major}.{minor}.{patch}, {origin}\nfeatures: {features}\n")
}

pub fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "h5stitch", &mut script);
    script
}

/// One page, with a section for each command.
pub fn page() -> Vec<u8> {
    let mut program = Arguments::command().disable_help_subcommand(true);
    program.build();
    let man = Man::new(program.clone());
    let mut page = rendered(&man, &[Man::render_title, Man::render_name_section, Man::render_synopsis_section]);
    page += &rendered(&man, &[Man::render_description_section, Man::render_options_section]);
    for command in program.get_subcommands().filter(|command| !command.is_hide_set()) {
        let man = Man::new(command.clone().mut_args(|flag| if flag.is_global_set() { flag.hide(true) } else { flag }));
        let section = rendered(
            &man,
            &[Man::render_synopsis_section, Man::render_description_section, Man::render_options_section],
        );
        page +=
            &format!(".SH \"H5STITCH {}\"\n{}", command.get_name().to_uppercase(), section.replace("\n.SH ", "\n.SS "));
    }
    page += &rendered(&man, &[Man::render_extra_section]).replace(".SH EXTRA\nExit codes:", ".SH \"EXIT STATUS\"\n.nf");
    page.into_bytes()
}

type Section = fn(&Man, &mut dyn std::io::Write) -> std::io::Result<()>;

fn rendered(man: &Man, sections: &[Section]) -> String {
    let mut roff = Vec::new();
    // Writing to memory cannot fail.
    sections.iter().for_each(|section| _ = section(man, &mut roff));
    String::from_utf8_lossy(&roff).into_owned()
}

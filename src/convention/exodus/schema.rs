//! The names that the Exodus library gives to dimensions and variables.

pub const NODES: &str = "num_nodes";
pub const ELEMENTS: &str = "num_elem";
pub const TIMES: &str = "time_whole";
/// The attribute in which Ioss notes the time of each step once it has written all of it.
pub const LAST_TIME: &str = "last_written_time";

/// A kind of *entity*: a block or a set. A stem takes the entity's position in its file, from 1, as a suffix.
pub struct Family {
    pub noun: &'static str,
    /// The dimension of the tables that have a row for each entity.
    pub count: &'static str,
    /// The table of ids.
    pub ids: &'static str,
    /// The table that says which entity has which variable.
    pub truth_table: &'static str,
    /// The stem of the dimension that counts the members.
    pub members: &'static str,
    /// The stem of the variable that holds indices: the nodes of a block's elements, or a set's members.
    pub indices: &'static str,
    /// The stem of the dimension that counts the distribution factors.
    pub factors: Option<&'static str>,
    /// The stems of the entity's further dimensions.
    pub widths: &'static [&'static str],
    /// The stem of the variable that holds values for the entity as a whole.
    pub reductions: &'static str,
}

pub const BLOCKS: Family = Family {
    noun: "element block",
    count: "num_el_blk",
    ids: "eb_prop1",
    truth_table: "elem_var_tab",
    members: "num_el_in_blk",
    indices: "connect",
    factors: None,
    widths: &["num_nod_per_el", "num_att_in_blk"],
    reductions: "vals_red_var_eb",
};

pub const NODE_SETS: Family = Family {
    noun: "node set",
    count: "num_node_sets",
    ids: "ns_prop1",
    truth_table: "nset_var_tab",
    members: "num_nod_ns",
    indices: "node_ns",
    factors: Some("num_df_ns"),
    widths: &["num_att_in_ns"],
    reductions: "vals_red_var_nset",
};

pub const SIDE_SETS: Family = Family {
    noun: "side set",
    count: "num_side_sets",
    ids: "ss_prop1",
    truth_table: "sset_var_tab",
    members: "num_side_ss",
    indices: "elem_ss",
    factors: Some("num_df_ss"),
    widths: &["num_att_in_ss"],
    reductions: "vals_red_var_sset",
};

pub const ELEMENT_SETS: Family = Family {
    noun: "element set",
    count: "num_elem_sets",
    ids: "els_prop1",
    truth_table: "elset_var_tab",
    members: "num_ele_els",
    indices: "elem_els",
    factors: Some("num_df_els"),
    widths: &["num_att_in_els"],
    reductions: "vals_red_var_elset",
};

impl Family {
    /// The position in a dimension's name, if it belongs to an entity of this family.
    pub fn position_in(&self, dimension: &str) -> Option<usize> {
        let (stem, position) = split_number(dimension)?;
        (stem == self.members || Some(stem) == self.factors || self.widths.contains(&stem)).then_some(position)
    }
}

/// Where the global ids of nodes or of elements are.
pub struct IdMaps {
    /// The dimension that counts what they number.
    pub count: &'static str,
    pub number_map: &'static str,
    /// The table of the names of further maps, and the stem of those.
    pub names: &'static str,
    pub named_map: &'static str,
}

pub const NODE_IDS: IdMaps =
    IdMaps { count: NODES, number_map: "node_num_map", names: "nmap_names", named_map: "node_map" };
pub const ELEMENT_IDS: IdMaps =
    IdMaps { count: ELEMENTS, number_map: "elem_num_map", names: "emap_names", named_map: "elem_map" };

/// The stems of the dimensions of what cannot be merged.
pub const UNSUPPORTED: [(&str, &str); 5] = [
    ("num_ed_blk", "edge blocks"),
    ("num_fa_blk", "face blocks"),
    ("num_edge_sets", "edge sets"),
    ("num_face_sets", "face sets"),
    ("num_blob", "blobs"),
];

/// Whether a dimension only describes the decomposition, as those of Nemesis do. Without their blocks, so do the
/// counts of edges and faces.
pub fn is_per_rank_dimension(name: &str) -> bool {
    let counts = "num_processors num_procs_file num_int_node num_bor_node num_ext_node num_int_elem num_bor_elem \
                  num_n_cmaps num_e_cmaps ncnt_cmap ecnt_cmap num_nodes_global num_elems_global num_el_blk_global \
                  num_ns_global num_ss_global num_edge num_face";
    counts.split(' ').any(|count| count == name)
}

/// Whether a variable means nothing in the merged file, or is worked out anew, whatever its dimensions.
pub fn is_per_rank_variable(name: &str) -> bool {
    ["nem_ftype", "elem_map", NODE_IDS.number_map, ELEMENT_IDS.number_map].contains(&name)
}

/// A name's stem, and the number at its end.
pub fn split_number(name: &str) -> Option<(&str, usize)> {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((stem, name[stem.len()..].parse().ok()?))
}

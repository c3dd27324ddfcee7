//! The part of the solver's input that says what nodes have of each resource.

/// As an amount: the node has declared none, so it has no limit.
const UNLIMITED: u128 = 1 << 120;
/// No size is larger, so that sums of sizes can't overflow.
const LARGEST_SIZE: u128 = 1 << 88;

/// The default has no resources. Each table has `count` values for each node, node after node.
/// An amount or an item's use is below `2^80`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Resources {
    pub count: usize,
    pub amounts: Vec<u128>,
    /// What the nodes' shares are proportional to.
    pub sizes: Vec<u128>,
    /// The use of items that are not part of this problem.
    pub background: Vec<u128>,
    /// Room that can't be given away, although the node's load does not include it.
    pub reserved: Vec<u128>,
    /// For each node, whether items may be moved for its sake.
    pub due: Vec<bool>,
    /// The plan is for a running cluster, and not only an end state. Its moves must be possible
    /// while an item counts on both nodes, they cost more, a node below its share is filled, and
    /// the search is kept short.
    pub live: bool,
}

impl Resources {
    /// For nodes of these capacities, which are empty and due. `amount` takes a node and a resource.
    pub(crate) fn new(
        count: usize,
        capacities: &[u32],
        amount: impl Fn(usize, usize) -> Option<u128>,
    ) -> Self {
        let cells = count * capacities.len();
        let mut resources = Self {
            count,
            amounts: vec![UNLIMITED; cells],
            sizes: vec![0; cells],
            background: vec![0; cells],
            reserved: vec![0; cells],
            due: vec![true; capacities.len()],
            live: false,
        };
        for resource in 0..count {
            let nodes = capacities.iter().enumerate();
            let nodes: Vec<_> = nodes.map(|(n, &c)| (amount(n, resource), c)).collect();
            for (node, size) in sizes(&nodes).into_iter().enumerate() {
                resources.amounts[node * count + resource] = nodes[node].0.unwrap_or(UNLIMITED);
                resources.sizes[node * count + resource] = size;
            }
        }
        resources
    }
}

/// The nodes' relative sizes in one resource, from their amounts and capacities. A node without an
/// amount is sized by its capacity, at the rate of those that have one.
pub(crate) fn sizes(nodes: &[(Option<u128>, u32)]) -> Vec<u128> {
    let declared = || {
        nodes
            .iter()
            .filter_map(|&(has, c)| Some((has?, u128::from(c))))
    };
    let amounts: u128 = declared().map(|(amount, _)| amount).sum();
    let rate = amounts.checked_div(declared().map(|(_, capacity)| capacity).sum());
    let rate = rate.unwrap_or(0).max(1);
    let size = |&(amount, capacity): &(Option<u128>, u32)| {
        amount.unwrap_or((rate * u128::from(capacity)).min(LARGEST_SIZE))
    };
    nodes.iter().map(size).collect()
}

//! Ordering things that depend on one another.

/// The numbers below `count`, each after all that it depends on and otherwise in order. If there is
/// no such order, the error is a cycle, in which each depends on the next.
pub fn dependency_order<I: IntoIterator<Item = usize>>(
    count: usize,
    dependencies: impl Fn(usize) -> I,
) -> Result<Vec<usize>, Vec<usize>> {
    let (mut order, mut is_placed) = (Vec::new(), vec![false; count]);
    for first in 0..count {
        let mut path = vec![first];
        while let Some(&last) = path.last().filter(|_| !is_placed[first]) {
            match dependencies(last).into_iter().find(|&next| !is_placed[next]) {
                None => {
                    is_placed[last] = true;
                    order.extend(path.pop());
                }
                Some(next) => match path.iter().position(|&earlier| earlier == next) {
                    Some(start) => return Err(path.split_off(start)),
                    None => path.push(next),
                },
            }
        }
    }
    Ok(order)
}

#[cfg(test)]
mod tests {
    use super::dependency_order;

    #[test]
    fn dependencies_come_first_and_a_cycle_is_named() {
        let order = |edges: &[&[usize]]| dependency_order(edges.len(), |it| edges[it].to_vec());
        assert_eq!(order(&[&[2], &[], &[3, 1], &[]]), Ok(vec![3, 1, 2, 0]));
        assert_eq!(order(&[&[1], &[2], &[3], &[1]]), Err(vec![1, 2, 3]));
        assert_eq!(order(&[&[], &[1]]), Err(vec![1]));
    }
}

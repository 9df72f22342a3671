//! Filter expressions and the predicate index against the manual's definition. Each line of the
//! input is toggled in the index as an expression, and its clauses are also a message's properties.

#![no_main]

use std::collections::BTreeMap;

use libfuzzer_sys::fuzz_target;
use ringmq_fuzz as _;
use ringmq_matching::{Expression, Facts, PredicateIndex};

const CLAUSES_MAX: usize = 8;

/// The key, the operator and the value.
fn split(clause: &str) -> Option<(&str, &str, &str)> {
    let (key, rest) = clause.split_at(clause.find(['=', '<', '>'])?);
    let operator = [">=", "<=", "=", ">", "<"].into_iter().find(|it| rest.starts_with(it))?;
    Some((key, operator, &rest[operator.len()..]))
}

fn number(text: &str) -> f64 {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite()).unwrap_or(f64::NAN)
}

fn holds(expression: &str, message: &[(&str, &str)]) -> bool {
    expression.split('&').all(|clause| {
        let (key, operator, wanted) = split(clause).expect("an accepted clause has an operator");
        message.iter().filter(|pair| pair.0 == key.trim()).any(|&(_, value)| match operator {
            "=" => value == wanted.trim(),
            ">" => number(value) > number(wanted),
            ">=" => number(value) >= number(wanted),
            "<" => number(value) < number(wanted),
            _ => number(value) <= number(wanted),
        })
    })
}

fuzz_target!(|text: &str| {
    let lines = || text.lines().take(64);
    let (mut index, mut present) = (PredicateIndex::<&str>::default(), BTreeMap::new());
    for line in lines() {
        let Ok(expression) = Expression::parse(line, CLAUSES_MAX) else { continue };
        assert_eq!(
            Expression::parse(&expression.to_string(), CLAUSES_MAX).as_ref(),
            Ok(&expression)
        );
        let old = present.remove(&expression);
        assert_eq!(index.remove(&expression), old);
        if old.is_none() {
            *index.get_or_default(&expression) = line;
            present.insert(expression, line);
        }
    }
    assert_eq!(index.is_empty(), present.is_empty());

    for line in lines() {
        let clauses = line.split('&').filter_map(split);
        let message = Vec::from_iter(clauses.map(|(key, _, value)| (key, value)));
        let facts = Facts::from_iter(message.iter().map(|it| (it.0.as_bytes(), it.1.as_bytes())));
        let mut expected =
            Vec::from_iter(present.values().copied().filter(|text| holds(text, &message)));
        let mut found = Vec::new();
        index.for_each_match(&facts, |&text| found.push(text));
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!(found, expected, "{message:?}");
    }
});

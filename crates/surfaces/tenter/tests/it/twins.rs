//! Two stores that differ only in what is hidden from a token must give it the same answers.

use fastrand::Rng;

use crate::Project;

const DECLARATION: &str = r#"
    [dataset]
    t.types = { code = "string" }
    t.policy = { rows = "team = claim('team')", mask = { phone = "null", card = "partial", email = "hash" } }
    u.types = { code = "string" }
    u.key = ["id"]
    u.policy = { rows = "team = claim('team') and n >= 0", mask = { phone = "null", card = "partial", email = "hash" } }
"#;

/// The visible rows are the same whatever the seed. Only one of them has a `code` that is no number.
fn twin(first: Option<&Project>, seed: u64, hidden_rows: usize) -> Project {
    let (project, mut rng) = (Project::new(DECLARATION), Rng::with_seed(seed));
    let policies = |project: &Project| project.folder.path().join(".tenter/store/@store/policies");
    first.map(|first| std::fs::copy(policies(first), policies(&project)).unwrap());
    let mut lines = Vec::new();
    for id in 0..40 {
        for _ in 0..rng.usize(0..=hidden_rows / 20) {
            let (id, n, x, secret) =
                (rng.i64(100..1 << 40), rng.i64(-20..40), rng.f64() * 1e18, rng.u32(..));
            lines.push(format!(
                "{id},b,{n},{x:e},secret-{secret},p{secret},{secret}-cards,s{secret}@b\n"
            ));
        }
        let (code, secret) =
            (if id == 17 { "oops".to_owned() } else { (id % 7).to_string() }, rng.u32(..));
        let n = if id % 9 == 8 { String::new() } else { (id % 9 * 2).to_string() };
        lines.push(format!(
            "{id},a,{n},{:e},{code},p{secret},{secret}-card-{:04},e{}@a\n",
            0.1 * f64::from(id),
            id % 3,
            id % 5
        ));
    }
    let file = |lines: &[String]| format!("id,team,n,x,code,phone,card,email\n{}", lines.concat());
    project.publish("t", &file(&lines));
    // Each visible key has had a hidden row before, and some hidden keys a visible one.
    let earlier = (0..40).map(|id| format!("{id},b,1,1.5,secret-old,p,c,e\n"));
    let moved = |team| {
        (50..50 + hidden_rows.min(9))
            .map(move |id| format!("{id},{team},1,1.5,secret-moved,p,c,e\n"))
    };
    project.land("u", &file(&Vec::from_iter(earlier.chain(moved("a")))));
    lines.extend(moved("b"));
    lines
        .chunks(lines.len() / rng.usize(1..5) + 1)
        .for_each(|run| drop(project.land("u", &file(run))));
    project
}

fn statement(rng: &mut Rng) -> String {
    let k = rng.i64(-3..20);
    // At most one expression can fail, or two partitions could race to report theirs.
    let risky = [
        format!("100 / (a.n - {k})"),
        format!("100 % (a.id - {k})"),
        "cast(a.code as int)".to_owned(),
        "cast(a.x as int)".to_owned(),
        "cast(a.n * 7 as tinyint)".to_owned(),
        "length(cast(a.phone as int)::text)".to_owned(),
    ];
    let safe = [
        "a.n",
        "a.id % 4",
        "length(a.card)",
        "ascii(a.email)",
        "coalesce(length(a.phone), 0)",
        "try_cast(a.code as int)",
    ];
    let risky = rng.choice(risky).unwrap();
    let conditions = [
        format!("a.n > {k}"),
        format!("a.id in (1, 17, {k}, 52)"),
        "a.id <> 17".to_owned(),
        "a.team = 'b' or a.n is null".to_owned(),
        "a.code like 'secret%'".to_owned(),
        "a.phone is not null".to_owned(),
        "a.card < '2' and a.card > '+'".to_owned(),
        "a.email = 'e1@a'".to_owned(),
        "a.x >= 0".to_owned(),
        "true".to_owned(),
    ];
    let (mut value, mut condition) =
        (rng.choice(safe).unwrap().to_owned(), rng.choice(conditions).unwrap());
    match rng.u8(..4) {
        0 | 2 => value = risky,
        1 => condition = format!("({condition}) and {risky} > 0"),
        _ => {}
    }
    let [a, b] = [(); 2].map(|()| rng.choice(["t", "u"]).unwrap());
    let join = rng.choice(["join", "left join", "full join"]).unwrap();
    match rng.u8(..10) {
        0 => format!("select *, {value} as v from {a} a where {condition} order by id"),
        1 => format!(
            "select {value} as v, count(*), max(card), count(distinct email) from {a} a where {condition} group by 1 order by 1"
        ),
        2 => format!(
            "select count(*), min({value}) as v, max(x), max(code), max(phone) from {a} a where {condition}"
        ),
        3 => format!(
            "select a.id, b.id, {value} as v from {a} a {join} {b} b on a.email = b.email and a.n = b.n where {condition} order by 1, 2"
        ),
        4 => format!(
            "select id, rank() over (partition by email order by {value}), sum(n) over (order by id) from {a} a where {condition} order by id"
        ),
        5 => format!(
            "select id from {b} where n in (select {value} from {a} a where {condition}) order by id"
        ),
        6 => format!(
            "select id from {b} b where not exists (select 1 from {a} a where a.id = b.n and ({condition})) order by id"
        ),
        7 => format!(
            "select (select max({value}) from {a} a where {condition}), (select count(*) from {b})"
        ),
        8 => format!(
            "select {value} as v from {a} a where {condition} union select n from {b} order by 1 limit 5"
        ),
        _ => {
            format!("explain select {value} from {a} a join {b} b on a.id = b.id where {condition}")
        }
    }
}

#[test]
fn rows_and_errors_are_the_same_whatever_is_hidden() {
    let first = twin(None, 1, 0);
    let second = twin(Some(&first), 2, 9_000);
    let readers = [first.reader(), second.reader()];
    let (mut answered, mut failed, mut told_apart) = (0, 0, 0);
    for seed in 0..300 {
        let statement = statement(&mut Rng::with_seed(seed));
        let answer = first.sql_as(&readers[0], &statement);
        assert_eq!(answer, second.sql_as(&readers[1], &statement), "seed {seed}: {statement}");
        match answer {
            Ok(rows) => answered += usize::from(!rows.is_empty()),
            Err(error) => {
                assert_eq!(error.name(), tenter::ErrorName::QueryFailed, "{statement}: {error}");
                failed += 1;
            }
        }
        told_apart += usize::from(seed < 20 && first.sql(&statement) != second.sql(&statement));
    }
    println!(
        "{answered} statements gave rows and {failed} failed; the owner could tell the stores apart by {told_apart} of 20"
    );
    assert!(answered > 150 && failed > 15 && told_apart > 10);

    // With no order and no aggregate, even the batches must be the same.
    for table in ["t", "u"] {
        let [ours, theirs] =
            [(&first, &readers[0]), (&second, &readers[1])].map(|(project, reader)| {
                let rows =
                    project.store.load(reader, table, tenter::Pick::Latest).unwrap().unwrap().rows;
                (
                    rows.collect::<tenter::Result<Vec<_>>>().unwrap(),
                    project
                        .store
                        .dataset(reader, table)
                        .unwrap()
                        .size
                        .map(|size| (size.rows, size.bytes)),
                )
            });
        assert_eq!(ours, theirs);
    }
}
